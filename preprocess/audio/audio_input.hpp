#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "preprocess/audio/audio_source.hpp"

namespace plimsoll::audio {

class InputBytes;

// A recording that has been found and priced, but not opened. It holds no descriptor for a regular file. Of the
// copies of a pipe that is streamed, only one can be opened.
class AudioInput {
 public:
  // Covers the price of a recording that has no long index and no large tags.
  static constexpr int64_t kOrdinaryPriceBytes = int64_t{5} << 20;

  // Reads the headers of a file, a pipe or ("-") standard input, without FFmpeg. A pipe is streamed, unless its
  // container has an index (MP4, AVI, CAF): that is spooled to an unnamed file in TMPDIR or /var/tmp.
  // Throws std::runtime_error if the input is missing, unreadable, empty or past a limit.
  // So is any pipe that `is_reread`.
  static AudioInput inspect(const std::string& path, int64_t max_held_bytes = INT64_MAX, bool is_reread = false);
  static AudioInput inspect(std::shared_ptr<InputBytes> bytes);

  // See InputBytes.
  void on_empty(const std::function<void()>& call);

  // An upper bound of the memory that decoding takes, beside AudioDecoder::kResidentBytes.
  int64_t price_bytes() const { return price_bytes_; }
  // The part of that which a pipe takes already, until it is opened.
  int64_t held_bytes() const;
  // Not known of a pipe that is streamed.
  std::optional<int64_t> file_bytes() const { return file_bytes_; }

  Selection selection;
  // If set, opening gives what this makes of the source.
  std::function<std::unique_ptr<AudioSource>(std::unique_ptr<AudioSource>)> wrap_source;

 private:
  friend class AudioDecoder;

  AudioInput() = default;
  std::shared_ptr<InputBytes> take_bytes();

  std::string path_;                  // Empty unless the input can be opened again by name.
  std::shared_ptr<InputBytes> held_;  // Otherwise, the input itself.
  int64_t price_bytes_ = 0;
  std::optional<int64_t> file_bytes_;
};

// By its first bytes alone, which know containers and tags but not bare frames. It does not throw.
bool looks_like_recording(const std::string& path);

}  // namespace plimsoll::audio
