#pragma once

#include <list>
#include <memory>
#include <optional>
#include <span>

#include "core/cli/intake.hpp"
#include "core/cli/job_progress.hpp"
#include "core/cli/job_results.hpp"
#include "core/cli/live_pipe.hpp"
#include "core/engine/engine_core.hpp"
#include "core/support/thread_waiter.hpp"
#include "core/transcript/channel_merger.hpp"

namespace plimsoll {

class PlannedModel;

// Keeps as many inputs open in the engine as its plan runs at once, and writes what they give, in their order.
class SpeechJob {
 public:
  SpeechJob(EngineCore& engine, const PlannedModel& planned, std::span<Input> inputs, JobResults& results);

  // To the end, or until an Interruption.
  void run();

 private:
  struct Open {
    Input& input;
    std::unique_ptr<Transcription> transcription;  // Of the mix, or of one channel.
    int channel = 0;
    int channels = 1;  // That are transcribed one after another.
    std::optional<ChannelMerger> merger;
    std::optional<double> segments_end_seconds;
    TranscriptSummary summary;
  };

  void learn_lengths();
  bool may_begin() const;
  void begin(Input& input);
  void submit(Open& open);
  void mention_other_tracks(const Open& open) const;
  bool attend(Open& open);
  bool read(Open& open);
  void add(const Open& open, const Segment& segment, int channel);
  bool end_channel(Open& open);
  void go_live(Open& open);
  void interrupt(Open& open, double seconds);
  void end(Open& open);

  EngineCore& engine_;
  ServedModel& model_ = engine_.models().front();
  const PlannedModel& planned_;
  std::span<Input> inputs_;  // That have not begun.
  JobResults& results_;
  const Settings& settings_ = results_.settings;
  JobProgress progress_;
  TranscriptionRequest request_;
  ThreadWaiter waiter_;
  std::optional<LivePipe> pipe_;  // If that is the only input.
  std::list<Open> open_;
};

}  // namespace plimsoll
