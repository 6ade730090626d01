// What the user gives on standard input: a piped prompt, or typed messages and Ctrl-C.
#pragma once

#include <csignal>
#include <cstdint>
#include <optional>
#include <string>

#include <plimsoll/engine.hpp>
#include "core/cli/console.hpp"
#include "core/settings/settings.hpp"
#include "core/support/bytes.hpp"

namespace plimsoll {

inline constexpr int64_t kMaxPipedPromptBytes = 4 * kMiB;
inline constexpr int64_t kMaxTypedMessageBytes = 64 * kKiB;

// All of standard input, without a byte order mark and the last line's end. Throws if it is empty, too long or not
// text.
std::string read_piped_prompt();
// --prompt, the job's files, and whatever a pipe or a file on standard input holds, with a blank line between them.
std::string prompt_with_notes(const Settings& settings, Console& console);

// Asks until it has a message that is whole and not blank. Nothing at the end of the input.
std::optional<std::string> read_typed_message(Console& console);

// While one lives, Ctrl-C does not end the program. It interrupts the thread that made it, and cancels `stream`.
class InterruptScope {
 public:
  explicit InterruptScope(Stream* stream = nullptr);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  Stream* outer_stream_;
  struct sigaction outer_action_ {};
};

}  // namespace plimsoll
