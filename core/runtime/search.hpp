#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/memory/host_layout.hpp"
#include "core/schedule/scheduler.hpp"
#include "core/sdk/abi.h"
#include "core/support/request_limits.hpp"
#include "kernels/ops.hpp"

namespace plimsoll {

static_assert(kMaxBeams < kernels::kMaxCandidates);

// Carries out one decode action: a beam search, of which greedy decoding and sampling are the case of one beam.
// It is over when as many sequences have ended as there are beams. The best has the highest log-probability a token.
class Search {
 public:
  Search(Scheduler& scheduler, std::span<const TokenStorage> sequences, const TokenStorage& best)
      : scheduler_(&scheduler), sequences_(sequences), best_(best) {}

  void start(RequestId request, const plimsoll_decode& order);

  const plimsoll_decode& order() const { return order_; }
  // All beams have one length.
  int32_t length() const { return length_; }
  std::span<const int32_t> generated(SequenceId sequence) const;
  int32_t candidates_per_beam() const { return order_.beams == 1 ? 1 : order_.beams + 1; }

  void set_probe(float logprob) { result_.probe_logprob = logprob; }
  // The candidates for one beam's next token. Once every beam has them, the search moves on. Returns whether it is
  // over. Throws if no token at all can follow.
  bool offer(SequenceId sequence, const kernels::Selection& candidates);

  // Releases the sequences. The result lasts until the next start.
  plimsoll_decoded conclude();

 private:
  struct Beam {
    SequenceId sequence = 0;
    double sum_logprob = 0;
  };
  struct Candidate {
    int32_t beam = 0;
    int32_t token = 0;
    float logprob = 0;
    double sum_logprob = 0;
  };

  bool advance();
  void replace_beams(std::span<const Candidate> chosen);
  void record_ending(SequenceId sequence, double sum_logprob, bool stopped);

  Scheduler* scheduler_;
  std::span<const TokenStorage> sequences_;
  TokenStorage best_;
  plimsoll_decode order_{};
  plimsoll_decoded result_{};
  double best_score_ = 0;
  int32_t length_ = 0;
  int32_t endings_ = 0;
  std::array<Beam, kMaxBeams> beams_;
  int32_t beam_count_ = 0;
  std::array<kernels::Selection, kMaxBeams> offers_;
  int32_t offer_count_ = 0;
};

}  // namespace plimsoll
