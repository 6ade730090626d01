#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "core/support/progress_bar.hpp"

namespace plimsoll {

// Shows how far a job is, in seconds of audio. Recordings that are not open yet count as long as the others' mean.
class JobProgress {
 public:
  JobProgress(ProgressBar& bar, size_t inputs) : bar_(bar), inputs_(inputs) {}

  void begin(size_t input, std::optional<double> duration_seconds);
  void advance(size_t input, double seconds);
  // The input need not have begun.
  void finish(size_t input, double duration_seconds);

 private:
  struct Open {
    double done_seconds = 0;
    std::optional<double> duration_seconds;
  };

  void show();

  ProgressBar& bar_;
  size_t inputs_;
  size_t finished_ = 0;
  double finished_seconds_ = 0;
  std::map<size_t, Open> open_;
};

}  // namespace plimsoll
