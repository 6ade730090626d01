#include "preprocess/audio/ffmpeg/byte_stream.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include "preprocess/audio/survey/wav_trailer.hpp"

namespace plimsoll::audio {
namespace {

constexpr int kBufferBytes = 32 << 10;
// Demuxers of bare frames take so much at a time, so their packets are the same however the bytes arrive.
constexpr int64_t kLeastReadBytes = 1 << 10;

}  // namespace

ByteStream::ByteStream(std::shared_ptr<InputBytes> bytes, const Survey& survey)
    : bytes_(std::move(bytes)),
      start_(survey.start),
      declared_end_(survey.has_unchecked_size ? survey.promised_bytes : INT64_MAX) {
  if (const std::optional<int64_t> whole = bytes_->size()) size_ = survey.end.value_or(*whole) - start_;
  const auto on_read = [](void* self, uint8_t* buffer, int capacity) {
    return static_cast<ByteStream*>(self)->read(buffer, capacity);
  };
  const auto on_seek = [](void* self, int64_t offset, int whence) {
    return static_cast<ByteStream*>(self)->seek(offset, whence);
  };
  auto* buffer = static_cast<uint8_t*>(av_malloc(kBufferBytes));
  if (buffer == nullptr) throw std::bad_alloc();
  io_.reset(avio_alloc_context(buffer, kBufferBytes, 0, this, on_read, nullptr, on_seek));
  if (!io_) {
    av_free(buffer);
    throw std::bad_alloc();
  }
  if (!bytes_->size()) io_->seekable = 0;
}

void ByteStream::pause_after(int64_t bytes) {
  pause_offset_ = offset_ + bytes;
  if (std::exchange(is_paused_, false)) io_->eof_reached = 0;
}

int ByteStream::read(uint8_t* buffer, int capacity) noexcept {
  int64_t wanted = std::min<int64_t>(capacity, size_.value_or(INT64_MAX) - offset_);
  if (offset_ < declared_end_) wanted = std::min(wanted, declared_end_ - offset_);
  // A microphone takes seconds to fill the buffer.
  if (offset_ != declared_end_) {
    wanted = std::min(wanted,
                      std::max<int64_t>(bytes_->ready_bytes(start_ + offset_) / kLeastReadBytes, 1) * kLeastReadBytes);
  }
  if (wanted <= 0 || !failure_.empty()) return AVERROR_EOF;
  is_paused_ = offset_ >= pause_offset_;
  if (is_paused_) return AVERROR_EOF;
  try {
    const auto count = static_cast<int>(
        bytes_->read_at(start_ + offset_, {reinterpret_cast<char*>(buffer), static_cast<size_t>(wanted)}));
    if (offset_ == declared_end_ && !are_more_samples({reinterpret_cast<char*>(buffer), static_cast<size_t>(count)})) {
      size_ = offset_;
      return AVERROR_EOF;
    }
    offset_ += count;
    if (count < wanted) size_ = offset_;
    return count > 0 ? count : AVERROR_EOF;
  } catch (const std::exception& error) {  // An exception must not unwind through C.
    failure_ = error.what();
    return AVERROR_EOF;
  }
}

int64_t ByteStream::seek(int64_t offset, int whence) noexcept {
  // Given an error in place of a pipe's size, the MP3 demuxer would ignore the length in the header.
  if ((whence & AVSEEK_SIZE) != 0) return bytes_->size() ? *size_ : 0;
  if (!bytes_->size()) return AVERROR(ESPIPE);
  if ((whence & ~AVSEEK_FORCE) != SEEK_SET || offset < 0) return AVERROR(EINVAL);
  offset_ = offset;
  return offset;
}

}  // namespace plimsoll::audio
