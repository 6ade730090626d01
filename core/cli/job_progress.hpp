#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>

#include "core/support/progress_bar.hpp"

namespace plimsoll {

// "0:12:30".
std::string as_clock_time(double seconds);

// Shows how far a job is, in seconds of audio. Recordings whose length is not known yet count as long as the
// others' mean.
class JobProgress {
 public:
  JobProgress(ProgressBar& bar, size_t inputs) : bar_(bar), inputs_(inputs) {}

  // Before it begins.
  void expect(size_t input, double duration_seconds);
  void begin(size_t input, std::optional<double> duration_seconds);
  void advance(size_t input, double seconds);
  // The input need not have begun.
  void finish(size_t input, double duration_seconds);

 private:
  struct Open {
    double done_seconds = 0;
    std::optional<double> duration_seconds;
  };

  void forget_expected(size_t input);
  void show();

  ProgressBar& bar_;
  size_t inputs_;
  size_t finished_ = 0;
  double finished_seconds_ = 0;
  std::map<size_t, Open> open_;
  std::map<size_t, double> expected_;
  double expected_seconds_ = 0;  // Their sum.
};

}  // namespace plimsoll
