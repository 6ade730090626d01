#include "core/host/process_memory.hpp"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <stdexcept>

#include "core/host/system_files.hpp"
#include "core/support/bytes.hpp"

// The linker's names for where this program's or library's code begins and ends.
extern "C" [[gnu::visibility("hidden")]] char __ehdr_start[], _etext[];  // NOLINT

namespace plimsoll {
namespace {

constexpr int kLargeBlockBytes = 128 * kKiB;
bool is_pinned = false;

// Without /proc, the peak that getrusage knows is the nearest bound on either figure.
int64_t status_bytes(std::string_view name) {
  if (const auto bytes = named_bytes(read_system_file("/proc/self/status"), name)) return *bytes;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * kKiB;
}

}  // namespace

int64_t resident_bytes() { return status_bytes("VmRSS"); }
int64_t peak_resident_bytes() { return status_bytes("VmHWM"); }

void reset_peak_resident_bytes() {
  constexpr const char* kFile = "/proc/self/clear_refs";
  if (!(std::ofstream(kFile) << "5" << std::flush)) {
    throw std::runtime_error(std::string("the peak of memory cannot be measured afresh without ") + kFile);
  }
}

bool is_allocator_pinned() { return is_pinned; }

void pin_allocator() {
  is_pinned = true;
  mallopt(M_ARENA_MAX, 1);
  // Setting these also stops glibc from raising them after a large block is freed.
  mallopt(M_MMAP_THRESHOLD, kLargeBlockBytes);
  mallopt(M_TRIM_THRESHOLD, kLargeBlockBytes);
}

void return_free_memory() { malloc_trim(0); }

void return_code_pages() {
  const auto page_bytes = sysconf(_SC_PAGESIZE);
  madvise(__ehdr_start, (&_etext[0] - &__ehdr_start[0]) / page_bytes * page_bytes, MADV_DONTNEED);
}

}  // namespace plimsoll
