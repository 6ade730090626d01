#pragma once

#include <vector>

#include "core/engine/open_request.hpp"
#include "core/request/admission.hpp"

namespace plimsoll {

// An admitted batch of prompts.
struct TextWork final : Work {
  struct Prompt : Admission::Admitted {
    bool has_ended() const { return !choices; }

    // The step thread's own.
    Ledger::Reservation choices;
    int64_t counted_tokens = 0;
    Deadline last_token;
    bool has_begun = false;
  };

  std::vector<Prompt> prompts;
  bool is_streamed = false;
  bool is_interactive = false;
  bool is_on_demand = false;
  std::atomic<bool> is_awaited = false;
  std::atomic<bool> has_read = false;  // Since the step thread last looked.
};

}  // namespace plimsoll
