#include "preprocess/audio/sample_ring.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "preprocess/audio/input_bytes.hpp"

namespace plimsoll::audio {
namespace {

// A container is charged for pages that wait for the disk, so they are sent there after so many bytes.
constexpr int64_t kFlushBytes = int64_t{64} << 10;

void require(bool is_whole) {
  if (!is_whole) throw std::system_error(errno, std::generic_category(), "cannot keep the live audio");
}

}  // namespace

// An AU file: the one whose header is the shortest, and costs nothing to read. Its samples are big-endian.
class SampleRing::Clip final : public InputBytes {
 public:
  Clip(const SampleRing& ring, int64_t first)
      : ring_(ring), start_(first * kSampleBytes), bytes_((ring.end_ - first) * kSampleBytes) {
    constexpr uint32_t kMagic = 0x2E736E64;
    constexpr uint32_t kLinear16 = 3;
    header_ = {kMagic, kHeaderBytes, static_cast<uint32_t>(bytes_), kLinear16, static_cast<uint32_t>(ring.sample_rate_),
               1};
    for (uint32_t& field : header_) field = htonl(field);
  }

  size_t read_at(int64_t offset, std::span<char> buffer) override {
    const int64_t count = std::clamp<int64_t>(kHeaderBytes + bytes_ - offset, 0, std::ssize(buffer));
    const int64_t of_header = std::clamp<int64_t>(kHeaderBytes - offset, 0, count);
    if (of_header > 0) std::copy_n(reinterpret_cast<const char*>(header_.data()) + offset, of_header, buffer.begin());
    ring_.read_bytes(start_ + offset + of_header - kHeaderBytes, buffer.subspan(of_header, count - of_header));
    return count;
  }
  std::optional<int64_t> size() const override { return kHeaderBytes + bytes_; }

 private:
  static constexpr uint32_t kHeaderBytes = 32;

  const SampleRing& ring_;
  int64_t start_;
  int64_t bytes_;
  std::array<uint32_t, kHeaderBytes / 4> header_{};
};

SampleRing::SampleRing(Descriptor file, int sample_rate, int64_t capacity_samples)
    : file_(std::move(file)), sample_rate_(sample_rate), capacity_bytes_(capacity_samples * kSampleBytes) {
  require(file_.get() >= 0);
}

void SampleRing::append(std::span<const int16_t> samples) {
  std::array<uint16_t, 512> block{};
  while (!samples.empty()) {
    const int64_t offset = end_ * kSampleBytes % capacity_bytes_;
    const int64_t count = std::min({std::ssize(samples), std::ssize(block), (capacity_bytes_ - offset) / kSampleBytes});
    for (int64_t i = 0; i < count; ++i) block[i] = htons(static_cast<uint16_t>(samples[i]));
    errno = ENOSPC;
    require(TEMP_FAILURE_RETRY(pwrite(file_.get(), block.data(), count * kSampleBytes, offset)) ==
            count * kSampleBytes);
    if ((end_ + count) * kSampleBytes % kFlushBytes < count * kSampleBytes) {
      sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
    }
    end_ += count;
    samples = samples.subspan(count);
  }
}

void SampleRing::read(int64_t first, std::span<int16_t> samples) const {
  read_bytes(first * kSampleBytes, {reinterpret_cast<char*>(samples.data()), samples.size_bytes()});
  for (int16_t& sample : samples) sample = static_cast<int16_t>(ntohs(static_cast<uint16_t>(sample)));
}

AudioInput SampleRing::clip(int64_t first) const { return AudioInput::inspect(std::make_shared<Clip>(*this, first)); }

void SampleRing::read_bytes(int64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const int64_t place = offset % capacity_bytes_;
    const int64_t count = std::min(std::ssize(bytes), capacity_bytes_ - place);
    errno = EIO;
    require(TEMP_FAILURE_RETRY(pread(file_.get(), bytes.data(), count, place)) == count);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

}  // namespace plimsoll::audio
