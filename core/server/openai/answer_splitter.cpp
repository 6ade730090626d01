#include "core/server/openai/answer_splitter.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/support/error.hpp"
#include "preprocess/utf8.hpp"

namespace plimsoll::openai {
namespace {

constexpr std::string_view kSpaces = " \n\r\t";
constexpr std::string_view kBrace = "}";
constexpr size_t kMaxHeldSpaces = 64;
static_assert(kMaxHeldSpaces + kCallEnd.size() <= AnswerSplitter::kLeastStorageBytes);

bool is_space(char character) { return kSpaces.find(character) != std::string_view::npos; }

// Keys and names have no escapes, and a tag shows that their closing quote is missing.
bool fits_in_word(char character) {
  return static_cast<uint8_t>(character) >= ' ' && character != '\\' && character != '<';
}

}  // namespace

// Joins the characters that lie side by side, so that the sink is not called for each.
class AnswerSplitter::Output {
 public:
  Output(const AnswerSplitter& splitter, AnswerSink& sink) : splitter_(splitter), sink_(sink) {}

  void add(AnswerPart part, std::string_view text) {
    if (part != part_ || run_.empty() || text.data() != run_.data() + run_.size()) {
      flush();
      part_ = part;
      run_ = text;
    } else {
      run_ = {run_.data(), run_.size() + text.size()};
    }
  }

  void flush() {
    const std::string_view text = std::exchange(run_, {});
    const bool is_dropped = is_of_call(part_) ? splitter_.rules_.drops_later_calls && splitter_.calls_ > 1
                                              : splitter_.rules_.drops_reasoning && part_ == AnswerPart::reasoning;
    if (!text.empty() && !is_dropped) sink_.take(part_, splitter_.calls_ - 1, text);
  }

 private:
  const AnswerSplitter& splitter_;
  AnswerSink& sink_;
  AnswerPart part_ = AnswerPart::content;
  std::string_view run_;
};

AnswerSplitter::AnswerSplitter(const AnswerRules& rules, std::span<char> storage)
    : storage_(storage), rules_(rules), is_thinking_(rules.has_reasoning && rules.begins_in_thought) {
  PLIMSOLL_CHECK(storage.size() >= kLeastStorageBytes && storage.size() <= std::numeric_limits<uint16_t>::max());
}

void AnswerSplitter::push(std::string_view text, AnswerSink& sink) {
  Output output(*this, sink);
  while (!text.empty()) {
    const std::string_view character = whole_characters(text, 1);
    if (read(character, output)) text.remove_prefix(character.size());
  }
  output.flush();
}

void AnswerSplitter::finish(AnswerSink& sink) {
  Output output(*this, sink);
  if (state_ == State::text && follows_tag_ && tag_bytes_ == 0) held_bytes_ = 0;
  release(output);
}

bool AnswerSplitter::read(std::string_view character, Output& output) {
  if (state_ == State::text) return read_text(character, output);
  return state_ == State::arguments ? read_arguments(character, output) : read_head(character, output);
}

bool AnswerSplitter::read_text(std::string_view character, Output& output) {
  const Range start{static_cast<uint16_t>(held_bytes_ - tag_bytes_), tag_bytes_};
  if (const std::string_view tag = tag_that_begins(held(start), character); !tag.empty()) {
    hold(character);
    if (++tag_bytes_ == tag.size()) enter_tag(tag);
    return true;
  }
  const bool may_precede_tag = is_space(character[0]) && !tag_that_begins({}, "<").empty();
  if (tag_bytes_ > 0 || (held_bytes_ > 0 && (!may_precede_tag || held_bytes_ == kMaxHeldSpaces))) {
    release(output);
    return false;
  }
  if (may_precede_tag) {
    hold(character);
  } else if (!is_space(character[0]) || part_has_text_ || !follows_tag_) {
    say(character, output);
  }
  return true;
}

std::string_view AnswerSplitter::tag_that_begins(std::string_view start, std::string_view character) const {
  const auto goes_on = [&](std::string_view tag) {
    return tag.starts_with(start) && tag.substr(start.size()).starts_with(character);
  };
  if (rules_.has_reasoning && is_at_start_ && goes_on(kThoughtStart)) return kThoughtStart;
  if (is_thinking_) return goes_on(kThoughtEnd) ? kThoughtEnd : std::string_view();
  if (rules_.has_calls && goes_on(kCallStart)) return kCallStart;
  if (due_ != Due::nothing && goes_on(kCallEnd)) return kCallEnd;
  return due_ == Due::brace && goes_on(kBrace) ? kBrace : std::string_view();
}

void AnswerSplitter::enter_tag(std::string_view tag) {
  tag_bytes_ = 0;
  is_at_start_ = false;
  due_ = tag == kBrace ? Due::end_tag : Due::nothing;
  if (tag == kCallStart) {
    state_ = State::before_object;
    name_ = arguments_ = {};
    return;
  }
  held_bytes_ = 0;
  follows_tag_ = true;
  if (tag == kThoughtStart || tag == kThoughtEnd) {
    is_thinking_ = tag == kThoughtStart;
    part_has_text_ = false;
  }
}

bool AnswerSplitter::read_head(std::string_view character, Output& output) {
  const char first = character[0];
  if (name_.bytes > 0 && state_ == State::before_value && first == '{') {
    begin_call(output);
    return false;
  }
  if (name_.bytes > 0 && state_ == State::after_value && first == '}') {
    begin_call(output);
    output.add(AnswerPart::call_arguments, "{}");
    end_call(Due::end_tag);
    return true;
  }
  if (character.size() > storage_.size() - held_bytes_ || !advance_head(first)) {
    state_ = State::text;
    release(output);
    return false;
  }
  hold(character);
  if (name_.bytes > 0 && arguments_.bytes > 0) {
    begin_call(output);
    end_call(Due::brace);
  }
  return true;
}

bool AnswerSplitter::advance_head(char character) {
  const auto expect = [&](char wanted, State next) {
    if (character == wanted) state_ = next;
    return character == wanted || is_space(character);
  };
  const auto next_byte = static_cast<uint16_t>(held_bytes_ + 1);
  switch (state_) {
    case State::before_object:
      return expect('{', State::before_key);
    case State::before_key:
      word_first_ = next_byte;
      return expect('"', State::key);
    case State::key:
      return character == '"' ? end_key() : fits_in_word(character);
    case State::before_colon:
      return expect(':', State::before_value);
    case State::before_value:
      word_first_ = key_is_name_ ? next_byte : held_bytes_;
      depth_ = 1;
      is_in_string_ = is_escaped_ = false;
      return key_is_name_ ? expect('"', State::name) : expect('{', State::held_arguments);
    case State::name:
      if (character != '"') return fits_in_word(character);
      name_ = {word_first_, static_cast<uint16_t>(held_bytes_ - word_first_)};
      state_ = State::after_value;
      return name_.bytes > 0;
    case State::held_arguments: {
      const Scan scan = scan_arguments(character);
      if (scan != Scan::ends) return scan == Scan::goes_on;
      arguments_ = {word_first_, static_cast<uint16_t>(next_byte - word_first_)};
      state_ = State::after_value;
      return true;
    }
    default:
      return expect(',', State::before_key);
  }
}

bool AnswerSplitter::end_key() {
  const std::string_view key = held({word_first_, static_cast<uint16_t>(held_bytes_ - word_first_)});
  key_is_name_ = key == "name";
  state_ = State::before_colon;
  return key_is_name_ ? name_.bytes == 0 : key == "arguments" && arguments_.bytes == 0;
}

// It finds where the object ends, and leaves the rest of JSON's rules to the client, as OpenAI does.
AnswerSplitter::Scan AnswerSplitter::scan_arguments(char character) {
  if (is_in_string_) {
    is_in_string_ = is_escaped_ || character != '"';
    is_escaped_ = !is_escaped_ && character == '\\';
    return Scan::goes_on;
  }
  if (character == '<') return Scan::breaks;
  is_in_string_ = character == '"';
  if (character == '{') ++depth_;
  return character == '}' && --depth_ == 0 ? Scan::ends : Scan::goes_on;
}

bool AnswerSplitter::read_arguments(std::string_view character, Output& output) {
  const Scan scan = scan_arguments(character[0]);
  if (scan != Scan::breaks) output.add(AnswerPart::call_arguments, character);
  if (scan != Scan::goes_on) end_call(Due::brace);
  return scan != Scan::breaks;
}

void AnswerSplitter::begin_call(Output& output) {
  output.flush();
  ++calls_;
  output.add(AnswerPart::call_name, held(name_));
  output.add(AnswerPart::call_arguments, held(arguments_));
  output.flush();
  held_bytes_ = 0;
  depth_ = 0;
  is_in_string_ = is_escaped_ = false;
  state_ = State::arguments;
}

void AnswerSplitter::end_call(Due due) {
  state_ = State::text;
  due_ = due;
  follows_tag_ = true;
}

void AnswerSplitter::hold(std::string_view character) {
  std::ranges::copy(character, storage_.begin() + held_bytes_);
  held_bytes_ += character.size();
}

void AnswerSplitter::release(Output& output) {
  std::string_view text = held({0, std::exchange(held_bytes_, 0)});
  tag_bytes_ = 0;
  if (follows_tag_ && !part_has_text_) text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  if (text.empty()) return;
  say(text, output);
  output.flush();  // The storage is about to be used again.
}

void AnswerSplitter::say(std::string_view text, Output& output) {
  output.add(is_thinking_ ? AnswerPart::reasoning : AnswerPart::content, text);
  part_has_text_ = true;
  is_at_start_ = follows_tag_ = false;
  due_ = Due::nothing;
}

}  // namespace plimsoll::openai
