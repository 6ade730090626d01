#include "core/memory/offload_planner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "core/memory/demand_copy.hpp"
#include "core/memory/model_sizer.hpp"
#include "core/memory/offload.hpp"

namespace plimsoll {
namespace {

// Every part that moves slows every token, so unless more is asked for, none moves for more than these.
constexpr int64_t kUsualContext = 32768;
constexpr int64_t kUsualSequences = 32;
constexpr int64_t kUsualSequencesWithStates = 8;
// The CPU gains nothing from a longer step, and every stream waits for it.
constexpr int64_t kUsualStepRows = 512;

// The first count from 0 to `most` that passes, or else `most`. Those after it must pass too.
template <class Test>
int64_t first_to_pass(int64_t most, const Test& passes) {
  int64_t least = 0;
  while (least < most) {
    const int64_t middle = std::midpoint(least, most);
    passes(middle) ? most = middle : least = middle + 1;
  }
  return most;
}

struct Move {
  size_t model = 0;
  bool is_experts = false;
  int64_t bytes = 0;
};

// The experts of all models go before any layer, and a larger model's before a smaller one's.
std::vector<Move> possible_moves(const Demand& demand) {
  std::vector<Move> moves;
  std::vector<int64_t> sizes(demand.models.size());
  for (size_t i = 0; i < demand.models.size(); ++i) {
    const Demand::Model& model = demand.models[i];
    if (model.settings->cpu_offload_bytes) continue;
    for (const OffloadPart& part : offload_parts(model.spec->decoder)) {
      moves.push_back({i, part.is_experts, freed_bytes(model.spec->decoder, part, model.settings->quantization)});
      sizes[i] += moves.back().bytes;
    }
  }
  std::ranges::stable_sort(moves, {}, [&](const Move& move) {
    return std::tuple(!move.is_experts, -sizes[move.model], demand.models[move.model].name);
  });
  return moves;
}

void limit_steps(const ModelSpec& spec, Settings& settings) {
  if (!spec.gives(OutputKind::text) || settings.max_num_batched_tokens) return;
  settings.max_num_batched_tokens = std::max(kUsualStepRows, settings.max_num_seqs.value_or(0));
}

// A demand with the usual limits in place of those that are not given, and with some of the moves made.
class Candidate {
 public:
  Candidate(const Demand& demand, const std::vector<Move>& moves, bool binds_contexts)
      : original_(demand), moves_(moves), copy_(demand) {
    // What a part leaves over stays unused, or else a larger GPU could get less.
    copy_.demand.last_gpu_stage = Stage::clients;
    for (size_t i = 0; i < demand.models.size(); ++i) {
      const Demand::Model& model = demand.models[i];
      if (!model.spec->gives(OutputKind::text)) continue;
      const Range<Capacity> range = ModelSizer(*model.spec, *model.settings, demand.circumstances).range();
      Settings& settings = copy_.settings[i];
      if (!settings.max_num_seqs) {
        const int64_t usual = range.wanted.has_states ? kUsualSequencesWithStates : kUsualSequences;
        settings.max_num_seqs = std::max(range.least.requests, usual);
      }
      limit_steps(*model.spec, settings);
      if (binds_contexts) settings.max_model_len = std::clamp(kUsualContext, range.least.context, range.wanted.context);
    }
  }

  const Demand& with_moves(int64_t count) {
    for (const Move& move : moves_) copy_.settings[move.model].cpu_offload_bytes = 0;
    for (int64_t i = 0; i < count; ++i) *copy_.settings[moves_[i].model].cpu_offload_bytes += moves_[i].bytes;
    return copy_.demand;
  }

  void add_notices(JointPlan& joint) const {
    for (size_t i = 0; i < joint.models.size(); ++i) {
      const Demand::Model& model = original_.models[i];
      const int64_t context = joint.models[i].capacity.context;
      const bool is_chosen_here = !model.settings->max_model_len && copy_.settings[i].max_model_len;
      if (!is_chosen_here || context == model.spec->max_context || original_.circumstances.only_request) continue;
      const std::string& notice = joint.models[i].notices.emplace_back(
          fmt::format("max-model-len lowered from {} to {} to keep weights on the GPU; set it for more",
                      model.spec->max_context, context));
      joint.whole.notices.push_back(joint.models.size() == 1 ? notice : fmt::format("{}: {}", model.name, notice));
    }
  }

 private:
  const Demand& original_;
  const std::vector<Move>& moves_;
  DemandCopy copy_;
};

bool fits_gpus(const Plan& plan) {
  return std::ranges::all_of(plan.gpus,
                             [](const GpuPlan& each) { return each.planned_bytes <= each.gpu.budget_bytes; });
}

JointPlan fit_automatically(const Demand& demand, const std::vector<Move>& moves) {
  least_plan(demand);  // Throws for settings that no budget can satisfy, naming their model.
  Candidate whole(demand, moves, true);
  const auto is_enough = [&](int64_t count) { return fits_gpus_through(whole.with_moves(count), Stage::context); };
  if (is_enough(0)) return fit_as_given(demand);
  const int64_t wanted = first_to_pass(std::ssize(moves), is_enough);
  if (JointPlan joint = fit_as_given(whole.with_moves(wanted)); joint.whole.fits) {
    whole.add_notices(joint);
    return joint;
  }
  Candidate cut(demand, moves, false);
  const int64_t needed =
      first_to_pass(wanted, [&](int64_t count) { return fits_gpus(least_plan(cut.with_moves(count)).whole); });
  const int64_t held = first_to_pass(wanted, [&](int64_t count) {
    return least_plan(whole.with_moves(count + 1)).whole.planned_bytes > demand.circumstances.budget_bytes;
  });
  return fit_as_given(cut.with_moves(std::max(needed, held)));
}

}  // namespace

JointPlan fit_offloading(const Demand& demand) {
  const auto offloads = [](const Demand::Model& model) { return model.settings->cpu_offload_bytes != 0; };
  const Circumstances& circumstances = demand.circumstances;
  if (circumstances.gpus.empty() || circumstances.settled || std::ranges::none_of(demand.models, offloads)) {
    return fit_as_given(demand);
  }
  DemandCopy copy(demand);
  for (size_t i = 0; i < demand.models.size(); ++i) {
    if (copy.settings[i].cpu_offload_bytes > 0) limit_steps(*demand.models[i].spec, copy.settings[i]);
  }
  const std::vector<Move> moves = possible_moves(copy.demand);
  return moves.empty() ? fit_as_given(copy.demand) : fit_automatically(copy.demand, moves);
}

}  // namespace plimsoll
