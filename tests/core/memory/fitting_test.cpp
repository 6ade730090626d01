// Seeded deployments, each planned in a rising run of budgets.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "core/memory/joint_planner.hpp"
#include "tests/support/toy_model.hpp"

namespace plimsoll {
namespace {

constexpr int kSeeds = 9;
constexpr int kBudgets = 10;

using Figures = std::map<std::string, int64_t>;

class RandomDeployment {
 public:
  explicit RandomDeployment(int seed) : random_(static_cast<uint64_t>(seed)) {
    const int count = 1 + seed % 3;
    specs_.reserve(count);
    settings_.resize(count);
    for (int i = 0; i < count; ++i) add_model(i);
    demand_.circumstances.budget_source = kExplicitBudget;
    demand_.circumstances.serves = seed % 4 != 3;
    demand_.circumstances.is_open_ended = demand_.circumstances.has_streams = true;
    demand_.server = {&server_, pick({0, 1}) == 1};
  }

  JointPlan within(int64_t host_bytes, int64_t gpu_bytes = 0) {
    demand_.circumstances.budget_bytes = host_bytes;
    demand_.circumstances.gpus.clear();
    Settings given;
    given.gpu_memory_bytes = gpu_bytes;
    if (gpu_bytes > 0) demand_.circumstances.gpus = {budget_of_absent_gpu(given, gpu_bytes)};
    return make_plan(demand_);
  }

  // From the least upwards, some of them a few bytes apart.
  std::vector<int64_t> budgets(int64_t least_bytes) {
    std::vector<int64_t> all{least_bytes};
    while (all.size() < kBudgets) {
      const int64_t bytes = least_bytes + draw_bytes(20, 37);
      all.insert(all.end(), {bytes, bytes + draw_bytes(0, 22)});
    }
    std::ranges::sort(all);
    return all;
  }

  int64_t draw_bytes(double least_power, double most_power) {
    return static_cast<int64_t>(std::exp2(std::uniform_real_distribution(least_power, most_power)(random_)));
  }

  bool has_cut_a_context(const JointPlan& joint) const {
    for (size_t i = 0; i < specs_.size(); ++i) {
      if (joint.models[i].capacity.context < settings_[i].max_model_len.value_or(specs_[i].max_context)) return true;
    }
    return false;
  }

 private:
  int64_t pick(std::initializer_list<int64_t> values) { return values.begin()[random_() % values.size()]; }

  void add_model(int index) {
    const bool is_speech = pick({0, 0, 1}) == 1;
    ModelSpec& spec = specs_.emplace_back(is_speech ? testing::record_toy() : testing::record_toy_text());
    spec.max_context = is_speech ? pick({448, 4096}) : pick({2048, 32'768, 131'072});
    spec.paged_layers.resize(pick({32, 128}), spec.paged_layers.front());
    Settings& settings = settings_[index];
    if (pick({0, 0, 1}) == 1) settings.max_num_seqs = pick({1, 5, 300});
    if (pick({0, 0, 0, 1}) == 1) settings.max_model_len = 400;
    demand_.models.push_back({&spec, &settings, std::string_view("abc").substr(index, 1)});
  }

  std::mt19937_64 random_;
  std::vector<ModelSpec> specs_;
  std::vector<Settings> settings_;
  ServerSettings server_;
  Demand demand_;
};

Figures figures_of(const JointPlan& joint) {
  Figures all{{"connections", joint.serving.connections},
              {"body", joint.serving.max_body_bytes},
              {"small bodies", joint.serving.small_body_ledger_bytes},
              {"large bodies", joint.serving.large_body_ledger_bytes},
              {"spool", joint.serving.spool_bytes}};
  for (size_t i = 0; i < joint.models.size(); ++i) {
    const Capacity& has = joint.models[i].capacity;
    const Figures own{{"context", has.context},
                      {"sequences", has.sequences()},
                      {"step", has.step_rows},
                      {"pages", has.pages()},
                      {"tile", has.logit_tile_rows()},
                      {"minutes", has.indexed_minutes},
                      {"encoder batch", has.encoder_batch},
                      {"media slots", has.media_slots},
                      {"sliced", has.sliced_encoder},
                      {"grammars", has.grammar_bytes},
                      {"ledger", joint.models[i].ledger_bytes}};
    for (const auto& [name, value] : own) all[name + " of " + std::to_string(i)] = value;
  }
  return all;
}

template <class PlanWithin>
void expect_nothing_falls(const std::vector<int64_t>& budgets, const PlanWithin& plan_within) {
  Figures before;
  for (const int64_t bytes : budgets) {
    const JointPlan joint = plan_within(bytes);
    ASSERT_TRUE(joint.whole.fits) << bytes;
    const Figures now = figures_of(joint);
    for (const auto& [name, value] : before) EXPECT_GE(now.at(name), value) << name << " in " << bytes;
    before = now;
  }
}

class Fitting : public ::testing::TestWithParam<int> {
 protected:
  RandomDeployment deployment{GetParam()};
};

TEST_P(Fitting, ALargerBudgetLowersNothing) {
  const int64_t least_bytes = deployment.within(kGiB << 10).whole.minimum_bytes;
  expect_nothing_falls(deployment.budgets(least_bytes), [&](int64_t bytes) { return deployment.within(bytes); });
}

TEST_P(Fitting, NorDoesEitherOfTwoBudgets) {
  const Plan roomy = deployment.within(kGiB << 10, kGiB << 10).whole;
  const int64_t least_gpu_bytes = roomy.gpus.at(0).minimum_bytes;
  const int64_t host_bytes = roomy.minimum_bytes + deployment.draw_bytes(25, 32);
  const int64_t gpu_bytes = least_gpu_bytes + deployment.draw_bytes(26, 36);
  std::vector<int64_t> gpu_budgets = deployment.budgets(least_gpu_bytes);
  const int64_t large_bytes = 32 * kGiB + sum_of(roomy.gpus[0].gpu.overheads);
  gpu_budgets.insert(gpu_budgets.end(), {large_bytes - 1, large_bytes});
  std::ranges::sort(gpu_budgets);
  expect_nothing_falls(gpu_budgets, [&](int64_t bytes) { return deployment.within(host_bytes, bytes); });
  expect_nothing_falls(deployment.budgets(roomy.minimum_bytes),
                       [&](int64_t bytes) { return deployment.within(bytes, gpu_bytes); });
}

TEST_P(Fitting, TheServerAndTheCachesHaveTheirLeastWhileAContextIsCut) {
  const int64_t least_bytes = deployment.within(kGiB << 10).whole.minimum_bytes;
  const ServingCapacity least = deployment.within(least_bytes).serving;
  for (const int64_t bytes : deployment.budgets(least_bytes)) {
    const JointPlan joint = deployment.within(bytes);
    if (!deployment.has_cut_a_context(joint)) return;
    EXPECT_EQ(joint.serving.connections, least.connections) << bytes;
    EXPECT_EQ(joint.serving.small_body_ledger_bytes, least.small_body_ledger_bytes) << bytes;
    EXPECT_EQ(joint.serving.spool_bytes, least.spool_bytes) << bytes;
    for (const Plan& plan : joint.models) EXPECT_LE(plan.capacity.pool_pages, plan.capacity.least_pages()) << bytes;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Fitting, ::testing::Range(0, kSeeds));

}  // namespace
}  // namespace plimsoll
