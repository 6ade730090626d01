#pragma once

#include <cstddef>
#include <cstdint>

namespace plimsoll {

// Zeroed memory that is resident from the start, so that a shortage shows then and not under load.
class HostArena {
 public:
  // In whole pages, and with what keeps track of it: the kernel's record, and a small object of the owner's.
  static int64_t price_bytes(int64_t bytes);

  // Throws BudgetError when the system refuses.
  explicit HostArena(int64_t bytes);
  HostArena(const HostArena&) = delete;
  HostArena& operator=(const HostArena&) = delete;
  ~HostArena();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  size_t bytes_;
};

}  // namespace plimsoll
