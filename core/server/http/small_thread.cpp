#include "core/server/http/small_thread.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/memory/serving.hpp"

namespace plimsoll::http {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr size_t kStackBytes = 4 * kMiB;
#else
constexpr size_t kStackBytes = kConnectionStackBytes;
#endif
constexpr size_t kMappingBytes = kStackGuardBytes + kStackBytes;

void* run(void* work) {
  (*static_cast<std::function<void()>*>(work))();
  return nullptr;
}

}  // namespace

SmallThread::SmallThread(std::function<void()> work)
    : work_(std::move(work)),
      mapping_(mmap(nullptr, kMappingBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0)) {
  if (mapping_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "cannot map a thread's stack");
  char* stack = static_cast<char*>(mapping_) + kStackGuardBytes;
  int error = mprotect(stack, kStackBytes, PROT_READ | PROT_WRITE) == 0 ? 0 : errno;
  if (error == 0) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, kStackBytes);
    error = pthread_create(&handle_, &attributes, run, &work_);
    pthread_attr_destroy(&attributes);
  }
  if (error != 0) {
    munmap(mapping_, kMappingBytes);
    throw std::system_error(error, std::generic_category(), "cannot start a thread");
  }
}

SmallThread::~SmallThread() {
  pthread_join(handle_, nullptr);
  munmap(mapping_, kMappingBytes);
}

}  // namespace plimsoll::http
