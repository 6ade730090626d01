#pragma once

#include <algorithm>

namespace plimsoll {

// Tells a microphone or a broadcast from a file that comes through a pipe, which may stall too. A backlog at the start
// counts for nothing.
class PipePace {
 public:
  // The reader has waited so long, and then got so much sound.
  void add(double waited_seconds, double sound_seconds) {
    if (waited_seconds > 0) {
      // A stall pays only for the burst before it, and not for a rush after it.
      const bool keeps_pace = sound_seconds_ <= (waited_seconds_ + waited_seconds) * kFastestSpeed + kSlackSeconds;
      if (waits_ == 0 || !keeps_pace) *this = {};
      if (waits_++ > 0) waited_seconds_ = std::min(waited_seconds_ + waited_seconds, sound_seconds_ + kSlackSeconds);
      is_live_ = waits_ > kLeastWaits && sound_seconds_ >= kLeastSeconds;
    }
    sound_seconds_ += sound_seconds;
  }

  bool is_live() const { return is_live_; }

 private:
  static constexpr double kFastestSpeed = 1.2;
  static constexpr double kSlackSeconds = 0.15;
  static constexpr int kLeastWaits = 2;
  static constexpr double kLeastSeconds = 0.8;

  // Since the first wait of a run that has kept to that speed.
  int waits_ = 0;
  double waited_seconds_ = 0;
  double sound_seconds_ = 0;
  bool is_live_ = false;
};

}  // namespace plimsoll
