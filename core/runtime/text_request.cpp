#include "core/runtime/text_request.hpp"

#include <algorithm>
#include <memory>
#include <type_traits>
#include <utility>

#include "core/memory/host_arena.hpp"
#include "core/runtime/choice_masks.hpp"
#include "core/support/error.hpp"

namespace plimsoll {
namespace {

static_assert(std::is_trivially_destructible_v<TextRequest::Choice>, "choices go with their arena");

// Room for unread text. Where tokens are longer than this, the request pauses sooner.
constexpr int64_t kTextBytesPerToken = 8;
constexpr int64_t kMaxUnreadTextBytes = 16 * kKiB;

size_t stride_of(std::optional<int32_t> top) { return top ? *top + 1 : 0; }

void write_scores(std::span<TokenScore> all, size_t stride, size_t position, int32_t token,
                  const kernels::Scores& scores) {
  const std::span<TokenScore> row = all.subspan(position * stride, stride);
  row[0] = {token, scores.logprob, scores.rank};
  for (size_t rank = 1; rank < stride; ++rank) {
    row[rank] = {scores.top_tokens[rank - 1], scores.top_logprobs[rank - 1], static_cast<int32_t>(rank)};
  }
}

void add_text(TextRequest::Choice& choice, std::string_view piece) {
  PLIMSOLL_CHECK(piece.size() <= choice.unread_text.size() - choice.unread_bytes);
  std::copy(piece.begin(), piece.end(), choice.unread_text.data() + choice.unread_bytes);
  choice.unread_bytes += piece.size();
}

}  // namespace

// With no `base`, this only measures.
TextRequest::Parts TextRequest::lay_out(const ProcessedRequest& processed, std::byte* base) {
  const TextRules& rules = processed.rules;
  Parts parts;
  const auto carve = [&]<class T>(std::span<T>& piece, size_t count) {
    if (base != nullptr) piece = {reinterpret_cast<T*>(base + parts.arena_bytes), count};
    parts.arena_bytes += round_up(static_cast<int64_t>(count * sizeof(T)), alignof(std::max_align_t));
  };
  size_t stream_bytes = 0;
  size_t text_bytes = 0;
  if (processed.tokenizer != nullptr) {
    stream_bytes = text::TextStream::storage_bytes(*processed.tokenizer, processed.text);
    parts.piece_bytes = text::TextStream::max_piece_bytes(*processed.tokenizer, processed.text);
    // One piece is for a token that is awaited, and one for the next.
    text_bytes =
        2 * parts.piece_bytes +
        std::min(kMaxUnreadTextBytes, std::min(rules.max_tokens, rules.max_unread_tokens) * kTextBytesPerToken);
  }
  carve(parts.choices, rules.choices);
  if (!processed.images.empty()) carve(parts.prompt, processed.prompt.size());
  carve(parts.biases, processed.biases.size());
  carve(parts.stop_tokens, processed.stop_tokens.size());
  carve(parts.prompt_scores, (processed.prompt.size() - 1) * stride_of(rules.prompt_logprobs));
  carve(parts.read_text, text_bytes);
  if (processed.reader_bytes > 0) {
    std::span<std::byte> stream_storage;
    carve(parts.reader_storage, processed.reader_bytes);
    carve(parts.replayed_text, parts.piece_bytes);
    carve(stream_storage, stream_bytes);
    if (!stream_storage.empty()) parts.replay_stream.emplace(*processed.tokenizer, processed.text, stream_storage);
  }
  for (int32_t index = 0; index < rules.choices; ++index) {
    Choice choice{.random = Random(rules.seed + index)};
    std::span<std::byte> stream_storage;
    carve(choice.tokens, processed.prompt.size() + rules.max_tokens);
    carve(choice.scores, rules.max_tokens * stride_of(rules.logprobs));
    carve(choice.unread_text, text_bytes);
    carve(stream_storage, stream_bytes);
    if (base == nullptr) continue;
    std::copy(processed.prompt.begin(), processed.prompt.end(), choice.tokens.begin());
    Choice& placed = *std::construct_at(&parts.choices[index], choice);
    if (processed.tokenizer != nullptr) placed.text.emplace(*processed.tokenizer, processed.text, stream_storage);
  }
  return parts;
}

int64_t TextRequest::price_bytes(const ProcessedRequest& processed) {
  return HostArena::price_bytes(lay_out(processed, nullptr).arena_bytes) +
         (processed.mask_rules ? ChoiceMasks::price_bytes(processed) : 0);
}

TextRequest::TextRequest(const ProcessedRequest& processed, std::unique_ptr<PromptImages> held_images)
    : images(std::move(held_images)),
      rules_(processed.rules),
      usage_{.prompt_tokens = static_cast<int32_t>(processed.prompt.size()),
             .truncated_tokens = processed.truncated_tokens,
             .cached_images = images ? images->cached_images() : 0,
             .reduced_images = processed.reduced_images},
      arena_(lay_out(processed, nullptr).arena_bytes),
      parts_(lay_out(processed, arena_.data())),
      open_choices_(processed.rules.choices) {
  std::copy(processed.biases.begin(), processed.biases.end(), parts_.biases.begin());
  std::copy(processed.stop_tokens.begin(), processed.stop_tokens.end(), parts_.stop_tokens.begin());
  if (processed.mask_rules) masks_ = std::make_unique<ChoiceMasks>(processed, parts_.stop_tokens);
  if (!images) {
    parts_.prompt = parts_.choices[0].tokens.first(processed.prompt.size());
    return;
  }
  std::copy(processed.prompt.begin(), processed.prompt.end(), parts_.prompt.begin());
  for (const Choice& choice : parts_.choices) images->mark_tokens(choice.tokens);
}

TextRequest::~TextRequest() = default;

Usage TextRequest::usage() const {
  const std::lock_guard lock(choices_mutex_);
  Usage usage = usage_;
  for (const Choice& choice : parts_.choices) usage.generated_tokens += choice.generated;
  return usage;
}

void TextRequest::note_first_position(int32_t position) {
  has_begun = true;
  if (std::exchange(has_run_, true)) return;
  const std::lock_guard lock(choices_mutex_);
  usage_.cached_tokens = position;
}

int32_t TextRequest::first_unscored_row() const {
  return rules_.prompt_logprobs ? sent_rows_ : usage_.prompt_tokens - 1;
}

void TextRequest::add_prompt_scores(const kernels::Scores& scores) {
  write_scores(parts_.prompt_scores, stride_of(rules_.prompt_logprobs), scored_rows_, prompt()[scored_rows_ + 1],
               scores);
  ++scored_rows_;
}

bool TextRequest::is_stop(int32_t token) const {
  return std::binary_search(parts_.stop_tokens.begin(), parts_.stop_tokens.end(), token);
}

std::string_view TextRequest::spell(Choice& choice, int32_t position) const {
  const int32_t token = choice.tokens[usage_.prompt_tokens + position];
  if (!choice.text || (is_stop(token) && !rules_.shows_stop_token)) return {};
  return choice.text->push(token, position >= std::max(rules_.min_tokens, choice.thought_tokens));
}

void TextRequest::add_token(Choice& choice, int32_t token, const kernels::Scores& scores, bool is_thought) {
  const std::lock_guard lock(choices_mutex_);
  if (rules_.logprobs) write_scores(choice.scores, stride_of(rules_.logprobs), choice.generated, token, scores);
  choice.tokens[usage_.prompt_tokens + choice.generated++] = token;
  choice.has_news = true;
  if (is_thought) choice.thought_tokens = choice.generated;
  add_text(choice, spell(choice, choice.generated - 1));
  if (is_thought) choice.unread_thought_bytes = static_cast<uint32_t>(choice.unread_bytes);
  if (is_stop(token) || (choice.text && choice.text->stopped())) {
    close(choice, Finish::stop);
  } else if (choice.generated == rules_.max_tokens && !masks_) {
    close(choice, Finish::length);
  }
}

void TextRequest::end(Choice& choice, Finish finish) {
  const std::lock_guard lock(choices_mutex_);
  close(choice, finish);
}

void TextRequest::close(Choice& choice, Finish finish) {
  if (choice.text) add_text(choice, choice.text->flush());
  choice.finish = finish;
  choice.has_news = true;
  --open_choices_;
}

bool TextRequest::is_reader_behind() const {
  const std::lock_guard lock(choices_mutex_);
  return std::any_of(parts_.choices.begin(), parts_.choices.end(), [&](const Choice& choice) {
    const int32_t awaited = choice.awaits_token ? 1 : 0;
    return choice.finish == Finish::not_yet &&
           (choice.generated + awaited - choice.read_tokens >= rules_.max_unread_tokens ||
            choice.unread_text.size() - choice.unread_bytes < (1 + awaited) * parts_.piece_bytes);
  });
}

int32_t TextRequest::room_tokens(const Choice& choice) const {
  const std::lock_guard lock(choices_mutex_);
  if (choice.unread_text.size() - choice.unread_bytes < parts_.piece_bytes) return 0;
  return std::min(rules_.max_tokens - choice.generated,
                  rules_.max_unread_tokens - (choice.generated - choice.read_tokens));
}

Update TextRequest::update_of(const Choice& choice, size_t index, size_t first, size_t count, std::string_view text,
                              size_t thought_bytes) const {
  const size_t stride = stride_of(rules_.logprobs);
  return {.choice = static_cast<int32_t>(index),
          .text = text,
          .tokens = choice.tokens.subspan(usage_.prompt_tokens + first, count),
          .logprobs = {choice.scores.subspan(first * stride, count * stride), std::max<size_t>(stride, 1)},
          .finish = std::cmp_equal(first + count, choice.generated) ? choice.finish : Finish::not_yet,
          .thought_bytes = thought_bytes};
}

std::optional<Update> TextRequest::take_update() {
  const std::lock_guard lock(choices_mutex_);
  for (size_t tried = 0; tried < parts_.choices.size(); ++tried) {
    const size_t index = std::exchange(next_to_read_, (next_to_read_ + 1) % parts_.choices.size());
    Choice& choice = parts_.choices[index];
    if (!std::exchange(choice.has_news, false)) continue;
    const size_t first = std::exchange(choice.read_tokens, choice.generated);
    std::copy_n(choice.unread_text.begin(), choice.unread_bytes, parts_.read_text.begin());
    return update_of(choice, index, first, choice.generated - first,
                     {parts_.read_text.data(), std::exchange(choice.unread_bytes, 0)},
                     std::exchange(choice.unread_thought_bytes, 0));
  }
  return std::nullopt;
}

void TextRequest::replay(int32_t index, const std::function<void(const Update&)>& sink) {
  std::unique_lock lock(choices_mutex_);
  const Choice& own = parts_.choices[index];
  const bool is_lent = parts_.replay_stream.has_value();
  Choice choice{.tokens = own.tokens,
                .scores = own.scores,
                .unread_text = is_lent ? parts_.replayed_text : own.unread_text,
                .text = is_lent ? parts_.replay_stream : own.text,
                .random = Random(0),
                .generated = own.read_tokens,
                .thought_tokens = own.thought_tokens,
                .finish = own.has_news ? Finish::not_yet : own.finish};
  lock.unlock();
  PLIMSOLL_CHECK(is_lent || !choice.text || choice.finish != Finish::not_yet);
  if (choice.generated == 0) return sink(update_of(choice, index, 0, 0, {}, 0));
  if (choice.text) choice.text->restart();
  for (int32_t position = 0; position < choice.generated; ++position) {
    add_text(choice, spell(choice, position));
    const bool is_last = position == choice.generated - 1 && choice.finish != Finish::not_yet;
    if (choice.text && is_last) add_text(choice, choice.text->flush());
    const std::string_view text(choice.unread_text.data(), std::exchange(choice.unread_bytes, 0));
    sink(update_of(choice, index, position, 1, text, position < choice.thought_tokens ? text.size() : 0));
  }
}

Logprobs TextRequest::prompt_logprobs() const {
  const size_t stride = stride_of(rules_.prompt_logprobs);
  return {parts_.prompt_scores.first(scored_rows_ * stride), std::max<size_t>(stride, 1)};
}

}  // namespace plimsoll
