#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace plimsoll::audio {

// The bytes of a file or a pipe. Every method throws std::runtime_error if the system refuses.
class InputBytes {
 public:
  virtual ~InputBytes() = default;

  // Fills `buffer`, unless the input ends first.
  virtual size_t read_at(int64_t offset, std::span<char> buffer) = 0;
  // Known exactly when any offset can be read at any time.
  virtual std::optional<int64_t> size() const = 0;

  // A pipe keeps what has been read of it, so that its headers can be read twice. It keeps all of itself after
  // make_seekable(), and nothing more after start_streaming().
  virtual void make_seekable() {}
  virtual void start_streaming() {}
  // The memory, tmpfs included, that holds what is kept.
  virtual int64_t kept_bytes() const { return 0; }

  // How much can be read from there without a wait.
  virtual int64_t ready_bytes(int64_t /*offset*/) const { return INT64_MAX; }
  // A pipe calls it each time before it waits.
  virtual void on_empty(const std::function<void()>& /*call*/) {}

  // Whether opening the same path again gives the same bytes.
  virtual bool can_reopen() const { return false; }
};

// "-" is standard input. A spool on tmpfs is refused past `max_kept_bytes`.
std::unique_ptr<InputBytes> open_input_bytes(const std::string& path, int64_t max_kept_bytes = INT64_MAX);

// From now on, every pipe of the process ends after the bytes that are in it. Safe in a signal handler.
void end_pipes();

}  // namespace plimsoll::audio
