#include "core/memory/host_arena.hpp"

#include <sys/mman.h>

#include "core/support/bytes.hpp"
#include "core/support/error.hpp"

namespace plimsoll {

int64_t HostArena::price_bytes(int64_t bytes) { return round_up(bytes, 4 * kKiB) + kKiB; }

HostArena::HostArena(int64_t bytes) : bytes_(bytes) {
  void* data = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (data == MAP_FAILED) throw BudgetError("the system refused " + format_bytes(bytes) + " of host memory");
  data_ = static_cast<std::byte*>(data);
}

HostArena::~HostArena() { munmap(data_, bytes_); }

}  // namespace plimsoll
