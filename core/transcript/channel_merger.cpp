#include "core/transcript/channel_merger.hpp"

#include <unistd.h>

#include <cerrno>
#include <optional>
#include <span>
#include <string>

#include "core/support/output_files.hpp"
#include "preprocess/temporary_file.hpp"

namespace plimsoll {
namespace {

constexpr std::string_view kName = "the temporary file for channels";

// On disk, a Segment is followed by its text, language, tokens and words, and the text of each word. Only the lengths
// of its views are used.
template <class T>
void put(std::string& record, std::span<const T> values) {
  if (!values.empty()) record.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

struct Reader {
  template <class T>
  void get(std::span<T> values) {
    const auto bytes = static_cast<ssize_t>(values.size_bytes());
    errno = EIO;
    if (TEMP_FAILURE_RETRY(pread(file, values.data(), bytes, offset)) != bytes) throw_file_error("cannot read", kName);
    offset += bytes;
  }
  template <class T>
  std::vector<T> get(size_t count) {
    std::vector<T> values(count);
    get(std::span(values));
    return values;
  }
  Segment head() { return get<Segment>(1).front(); }

  int file = -1;
  int64_t offset = 0;
};

template <class Use>
void read_segment(Reader& reader, Use use) {
  Segment segment = reader.head();
  const std::vector<char> text = reader.get<char>(segment.text.size());
  const std::vector<char> language = reader.get<char>(segment.language.size());
  const std::vector<int32_t> tokens = reader.get<int32_t>(segment.tokens.size());
  std::vector<Word> words = reader.get<Word>(segment.words.size());
  size_t word_bytes = 0;
  for (const Word& word : words) word_bytes += word.text.size();
  const std::vector<char> word_text = reader.get<char>(word_bytes);
  const char* next = word_text.data();
  for (Word& word : words) {
    word.text = {next, word.text.size()};
    next += word.text.size();
  }
  segment.text = {text.data(), text.size()};
  segment.language = {language.data(), language.size()};
  segment.tokens = tokens;
  segment.words = words;
  use(segment);
}

}  // namespace

ChannelMerger::ChannelMerger(const std::vector<std::filesystem::path>& folders) {
  for (const std::filesystem::path& folder : folders) {
    file_ = open_unnamed_file(folder);
    if (file_) return;
  }
  throw_file_error("cannot create", kName);
}

void ChannelMerger::add(const Segment& segment, int channel) {
  starts_.resize(channel + 1, bytes_);
  std::string record;
  put(record, std::span(&segment, 1));
  record.append(segment.text).append(segment.language);
  put(record, segment.tokens);
  put(record, segment.words);
  for (const Word& word : segment.words) record.append(word.text);
  write_fully(file_.get(), record, kName);
  bytes_ += std::ssize(record);
}

void ChannelMerger::merge(const std::function<void(const Segment&, int channel)>& use) const {
  std::vector<int64_t> places = starts_;
  for (;;) {
    std::optional<int> first;
    double first_seconds = 0;
    for (int channel = 0; channel < std::ssize(places); ++channel) {
      if (places[channel] == (channel + 1 < std::ssize(starts_) ? starts_[channel + 1] : bytes_)) continue;
      const double seconds = Reader{file_.get(), places[channel]}.head().start_seconds;
      if (first && seconds >= first_seconds) continue;
      first = channel;
      first_seconds = seconds;
    }
    if (!first) return;
    Reader reader{file_.get(), places[*first]};
    read_segment(reader, [&](const Segment& segment) { use(segment, *first); });
    places[*first] = reader.offset;
  }
}

}  // namespace plimsoll
