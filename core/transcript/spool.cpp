#include "core/transcript/spool.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "core/support/output_files.hpp"

namespace plimsoll {
namespace {

// A block is the number of the next block, and then text. It is small because most waiting transcripts are.
constexpr int64_t kBlockBytes = 512;
constexpr int64_t kLinkBytes = sizeof(int64_t);
constexpr int64_t kTextBytes = kBlockBytes - kLinkBytes;
constexpr size_t kTailBytes = 2048;

}  // namespace

void Spool::append(Chain& chain, std::string_view text) {
  Chain grown = chain;
  while (!text.empty()) {
    const int64_t used = grown.bytes % kTextBytes;
    if (used == 0) {
      const int64_t block = take_block();
      if (grown.bytes == 0) {
        grown.first_block = block;
      } else {
        write_at(grown.last_block * kBlockBytes, {reinterpret_cast<const char*>(&block), kLinkBytes});
      }
      grown.last_block = block;
    }
    const std::string_view part = text.substr(0, kTextBytes - used);
    write_at(grown.last_block * kBlockBytes + kLinkBytes + used, part);
    grown.bytes += static_cast<int64_t>(part.size());
    text.remove_prefix(part.size());
  }
  chain = grown;
}

void Spool::read(const Chain& chain, const TextSink& sink) const {
  struct Block {
    int64_t next;
    std::array<char, kTextBytes> text;
  } block{.next = chain.first_block};
  for (int64_t left = chain.bytes; left > 0; left -= kTextBytes) {
    const int64_t bytes = std::min(left, kTextBytes);
    read_at(block.next * kBlockBytes, &block, kLinkBytes + bytes);
    sink({block.text.data(), static_cast<size_t>(bytes)});
  }
}

void Spool::release(Chain& chain) noexcept {
  // If the link cannot be written, the blocks are merely not used again.
  if (chain.bytes > 0 &&
      pwrite(file_.get(), &first_free_block_, kLinkBytes, chain.last_block * kBlockBytes) == kLinkBytes) {
    first_free_block_ = chain.first_block;
  }
  chain = {};
}

void Spool::open_file() {
  for (const std::filesystem::path& folder : folders_) {
    name_ = "a temporary file in " + folder.string();
    file_ = open_unnamed_file(folder);
    if (file_) return;
  }
  throw_file_error("cannot create", name_);
}

int64_t Spool::take_block() {
  if (!file_) open_file();
  if (first_free_block_ < 0) return block_count_++;
  int64_t next = 0;
  read_at(first_free_block_ * kBlockBytes, &next, kLinkBytes);
  return std::exchange(first_free_block_, next);
}

void Spool::write_at(int64_t offset, std::string_view bytes) const {
  if (lseek(file_.get(), offset, SEEK_SET) < 0) throw_file_error("cannot write", name_);
  write_fully(file_.get(), bytes, name_);
}

void Spool::read_at(int64_t offset, void* destination, int64_t bytes) const {
  const ssize_t count = TEMP_FAILURE_RETRY(pread(file_.get(), destination, bytes, offset));
  if (count == bytes) return;
  if (count >= 0) errno = EIO;
  throw_file_error("cannot read", name_);
}

void SpooledText::spill() {
  if (tail_.size() >= kTailBytes) move_tail_to_disk();
}

void SpooledText::drain(const TextSink& sink) {
  spool_.read(chain_, sink);
  spool_.release(chain_);
  sink(std::exchange(tail_, {}));
}

Spool::Chain SpooledText::detach() {
  move_tail_to_disk();
  return std::exchange(chain_, {});
}

void SpooledText::move_tail_to_disk() {
  spool_.append(chain_, tail_);
  tail_.clear();
  tail_.shrink_to_fit();
}

}  // namespace plimsoll
