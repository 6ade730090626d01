#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace plimsoll {

struct Progress {
  std::string_view label;
  std::optional<double> fraction;
  std::optional<double> seconds_left;
  std::string_view detail;
};

// One line of at most `columns` columns, free of control characters. The bar and then the label give way first.
std::string render_progress(const Progress& progress, int columns, bool with_bar);

// Progress on standard error: one redrawn line on a terminal, and otherwise a plain line at most every 30 seconds.
// For one thread.
class ProgressBar {
 public:
  explicit ProgressBar(bool quiet);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // `done` and `total` are in any one unit. A new label restarts the estimate of the time left.
  void update(std::string_view label, double done, std::optional<double> total, std::string_view detail);
  // Erases the line. Call it before anything else is printed.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  bool quiet_;
  bool on_terminal_;
  bool line_is_drawn_ = false;
  std::string label_;
  double done_at_start_ = 0;
  std::optional<Clock::time_point> started_;
  Clock::time_point last_shown_;
};

}  // namespace plimsoll
