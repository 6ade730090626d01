#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "preprocess/audio/input_bytes.hpp"
#include "preprocess/audio/survey/survey.hpp"
#include "preprocess/ffmpeg/library.hpp"

namespace plimsoll::audio {

// The surveyed range of an input as an AVIOContext: the only bytes that FFmpeg can reach.
class ByteStream {
 public:
  ByteStream(std::shared_ptr<InputBytes> bytes, const Survey& survey);
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  AVIOContext* io() const { return io_.get(); }
  int64_t position() const { return avio_tell(io_.get()); }
  // For a pipe, unknown until its end has been read.
  std::optional<int64_t> size() const { return size_; }
  // Empty, or why the system could not read on.
  const std::string& failure() const { return failure_; }

  // Feigns the end of the input once this many more bytes have been read, until it is called again.
  void pause_after(int64_t bytes);
  bool is_paused() const { return is_paused_; }

 private:
  int read(uint8_t* buffer, int capacity) noexcept;
  int64_t seek(int64_t offset, int whence) noexcept;

  std::shared_ptr<InputBytes> bytes_;
  int64_t start_;
  std::optional<int64_t> size_;
  int64_t offset_ = 0;
  int64_t declared_end_;  // See Survey::has_unchecked_size.
  int64_t pause_offset_ = INT64_MAX;
  bool is_paused_ = false;
  std::string failure_;
  ffmpeg::Owned<AVIOContext> io_;
};

}  // namespace plimsoll::audio
