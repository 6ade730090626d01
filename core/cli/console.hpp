#pragma once

#include <functional>
#include <string_view>

#include "core/checkpoint/model_files.hpp"
#include "core/support/progress_bar.hpp"

namespace plimsoll {

enum class ExitCode { done = 0, unreadable = 1, usage = 2, does_not_fit = 3 };

// Writes a result to standard output. Throws if it cannot.
void print_result(std::string_view text);

// All that goes to standard error: messages, kept clear of the progress bar.
class Console {
 public:
  explicit Console(bool quiet) : quiet_(quiet), bar_(quiet) {}

  void note(std::string_view message);
  void error(std::string_view message);

  ProgressBar& bar() { return bar_; }
  DownloadProgress download_progress();
  std::function<void(std::string_view)> notes() {
    return [this](std::string_view line) { note(line); };
  }

 private:
  bool quiet_;
  ProgressBar bar_;
};

}  // namespace plimsoll
