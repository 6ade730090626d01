// Text that waits on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "preprocess/temporary_file.hpp"

namespace plimsoll {

using TextSink = std::function<void(std::string_view)>;

// Any number of growing texts in one unnamed file, so they cost one descriptor between them. Each is a chain of
// blocks whose links are on disk too, and released blocks are used again. Failures throw std::system_error.
class Spool {
 public:
  struct Chain {
    int64_t first_block = 0;
    int64_t last_block = 0;
    int64_t bytes = 0;
  };

  // The file is made when it is first needed, in the first of `folders` that allows it.
  explicit Spool(std::vector<std::filesystem::path> folders) : folders_(std::move(folders)) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;

  // If it throws, the chain is as it was.
  void append(Chain& chain, std::string_view text);
  void read(const Chain& chain, const TextSink& sink) const;
  void release(Chain& chain) noexcept;

 private:
  void open_file();
  int64_t take_block();
  void write_at(int64_t offset, std::string_view bytes) const;
  void read_at(int64_t offset, void* destination, int64_t bytes) const;

  std::vector<std::filesystem::path> folders_;
  std::string name_;  // For messages.
  Descriptor file_;
  int64_t block_count_ = 0;
  int64_t first_free_block_ = -1;
};

// A growing text whose last few kilobytes are in memory, so that a short one never touches the disk.
class SpooledText {
 public:
  explicit SpooledText(Spool& spool) : spool_(spool) {}
  SpooledText(const SpooledText&) = delete;
  SpooledText& operator=(const SpooledText&) = delete;
  ~SpooledText() { spool_.release(chain_); }

  // Never touches the disk: call spill() after it.
  void append(std::string_view text) { tail_ += text; }
  // If it throws, no text is lost.
  void spill();
  // Hands over the text and forgets it.
  void drain(const TextSink& sink);
  // Moves all of the text to disk. The caller releases the chain.
  Spool::Chain detach();
  void move_tail_to_disk();

 private:
  Spool& spool_;
  Spool::Chain chain_;
  std::string tail_;
};

}  // namespace plimsoll
