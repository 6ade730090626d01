// Plays seeded traffic against the policy for models on demand, on a simulated clock.
#include "core/schedule/residency.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <numeric>
#include <random>
#include <utility>

namespace plimsoll {
namespace {

using State = Residency::State;

constexpr double kTickSeconds = 0.125;
constexpr double kLongestStaySeconds = 30;

struct Request {
  double arrival;
  double seconds;
};

struct Tenant {
  int64_t bytes = 10;
  double load_seconds = 1;
  bool is_broken = false;

  std::deque<Request> waiting;
  double busy_until = 0;
  double loaded_at = 0;
  double longest_wait = 0;
  int served = 0;
  int loads = 0;
};

// Checks at every tick what must always hold.
class Machine {
 public:
  Machine(int64_t region_bytes, std::vector<Tenant> all, bool has_fixed_places = false)
      : tenants(std::move(all)),
        policy(region_bytes, sizes(), has_fixed_places, kLongestStaySeconds),
        region_bytes_(region_bytes) {
    for (size_t model = 0; has_fixed_places && model < tenants.size(); ++model)
      fixed_offsets_.push_back(policy.offset(model));
  }

  void ask(size_t model, double seconds = 1) { tenants[model].waiting.push_back({now, seconds}); }
  bool is_idle(size_t model) const { return tenants[model].waiting.empty() && tenants[model].busy_until <= now; }

  void run(double seconds) {
    for (const double end = now + seconds; now < end;) tick();
  }

  void tick() {
    now += kTickSeconds;
    if (loading_ && now >= load_end_) end_load();
    std::vector<Residency::Requests> requests;
    for (size_t model = 0; model < tenants.size(); ++model) {
      Tenant& tenant = tenants[model];
      if (policy.state(model) == State::resident) let_in(tenant);
      requests.push_back({tenant.busy_until > now});
      if (!tenant.waiting.empty()) requests.back().waiting_since = tenant.waiting.front().arrival;
    }
    if (const std::optional<Residency::Swap> swap = policy.decide(now, requests)) begin_load(*swap);
    check_places();
  }

  std::vector<Tenant> tenants;
  Residency policy;
  double now = 0;
  double loading_seconds = 0;

 private:
  std::vector<int64_t> sizes() const {
    std::vector<int64_t> all;
    all.reserve(tenants.size());
    for (const Tenant& tenant : tenants) all.push_back(tenant.bytes);
    return all;
  }

  void let_in(Tenant& tenant) const {
    for (const Request& request : std::exchange(tenant.waiting, {})) {
      tenant.busy_until = std::max(tenant.busy_until, now + request.seconds);
      tenant.longest_wait = std::max(tenant.longest_wait, now - request.arrival);
      ++tenant.served;
    }
  }

  void begin_load(const Residency::Swap& swap) {
    EXPECT_FALSE(loading_);
    EXPECT_FALSE(tenants[swap.model].waiting.empty());
    for (const size_t model : swap.leaving) {
      EXPECT_LE(tenants[model].busy_until, now);
      EXPECT_GE(now - tenants[model].loaded_at, tenants[model].load_seconds);
    }
    loading_ = swap.model;
    load_end_ = now + tenants[swap.model].load_seconds;
    loading_seconds += tenants[swap.model].load_seconds;
  }

  void end_load() {
    Tenant& tenant = tenants[*std::exchange(loading_, std::nullopt)];
    policy.end_load(now, !tenant.is_broken);
    if (tenant.is_broken) tenant.waiting.clear();
    tenant.loaded_at = now;
    ++tenant.loads;
  }

  void check_places() const {
    std::vector<std::pair<int64_t, int64_t>> places{{region_bytes_, region_bytes_}};
    for (size_t model = 0; model < tenants.size(); ++model) {
      const int64_t offset = policy.offset(model);
      ASSERT_TRUE(fixed_offsets_.empty() || offset == fixed_offsets_[model]);
      if (policy.state(model) != State::absent) places.emplace_back(offset, offset + tenants[model].bytes);
    }
    std::ranges::sort(places);
    int64_t end = 0;
    for (const auto& place : places) ASSERT_LE(std::exchange(end, place.second), place.first);
  }

  int64_t region_bytes_;
  std::vector<int64_t> fixed_offsets_;
  std::optional<size_t> loading_;
  double load_end_ = 0;
};

std::vector<Tenant> random_tenants(std::mt19937& random) {
  std::vector<Tenant> tenants(2 + random() % 6);
  for (Tenant& tenant : tenants) {
    tenant.bytes = 1 + static_cast<int64_t>(random() % 100);
    const int64_t ticks = 1 + tenant.bytes / 5;
    tenant.load_seconds = kTickSeconds * static_cast<double>(ticks);
  }
  return tenants;
}

int64_t bytes_of_all(const std::vector<Tenant>& tenants) {
  return std::transform_reduce(tenants.begin(), tenants.end(), int64_t{0}, std::plus(), std::mem_fn(&Tenant::bytes));
}

constexpr unsigned kLongestRequestSeconds = 5;

// Some models are never idle, and others are seldom asked for.
void play_random_traffic(Machine& machine, std::mt19937& random) {
  std::vector<unsigned> ticks_apart;
  ticks_apart.reserve(machine.tenants.size());
  while (ticks_apart.size() < machine.tenants.size()) ticks_apart.push_back(2U << (random() % 8));
  while (machine.now < 300) {
    for (size_t model = 0; model < machine.tenants.size(); ++model) {
      if (random() % ticks_apart[model] > 0) continue;
      machine.ask(model, static_cast<double>(1 + random() % kLongestRequestSeconds));
    }
    machine.tick();
  }
}

TEST(Residency, NoRequestStarvesUnderRandomTraffic) {
  int swaps = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<Tenant> tenants = random_tenants(random);
    tenants.back().is_broken = seed % 5 == 0;
    const Tenant largest = std::ranges::max(tenants, {}, &Tenant::bytes);
    const int64_t spare_bytes = static_cast<int64_t>(random()) % (bytes_of_all(tenants) - largest.bytes);
    Machine machine(largest.bytes + spare_bytes, tenants, seed % 2 == 0);
    play_random_traffic(machine, random);

    // For each model ahead: a stay and a drain, the load of one that slips in elsewhere, and its own.
    const double turn_seconds = (Residency::kLoadsPerStay + 2) * largest.load_seconds + kLongestRequestSeconds;
    const double bound = static_cast<double>(tenants.size()) * turn_seconds;
    machine.run(bound);
    for (const Tenant& tenant : machine.tenants) {
      EXPECT_TRUE(tenant.waiting.empty());
      EXPECT_LE(tenant.longest_wait, bound);
      swaps += tenant.loads;
    }
  }
  EXPECT_GT(swaps, 1000);
}

TEST(Residency, InARegionThatHoldsThemAllNoneEverLeaves) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const std::vector<Tenant> tenants = random_tenants(random);
    Machine machine(bytes_of_all(tenants), tenants, seed % 2 == 0);
    play_random_traffic(machine, random);
    for (const Tenant& tenant : machine.tenants) EXPECT_LE(tenant.loads, 1) << seed;
  }
}

TEST(Residency, ClientsThatNeverPauseLeaveAFifthOfTheTimeForLoading) {
  Machine machine(10, std::vector<Tenant>(3));
  while (machine.now < 600) {
    for (size_t model = 0; model < 3; ++model) {
      if (machine.is_idle(model)) machine.ask(model, 0.25);
    }
    machine.tick();
  }
  EXPECT_LE(machine.loading_seconds, machine.now / (1 + Residency::kLoadsPerStay));
  for (const Tenant& tenant : machine.tenants) EXPECT_NEAR(tenant.served, machine.tenants[0].served, 15);
  EXPECT_GT(machine.tenants[0].served, 400);
}

TEST(Residency, AnIdleModelStaysUntilItsRoomIsNeededAndTheLeastRecentGoesFirst) {
  Machine machine(20, std::vector<Tenant>(3));
  for (const size_t model : {0, 1, 0}) {
    machine.ask(model);
    machine.run(100);
  }
  EXPECT_EQ(machine.tenants[0].loads + machine.tenants[1].loads, 2);
  machine.ask(2);
  machine.tick();
  EXPECT_EQ(machine.policy.state(0), State::resident);
  EXPECT_EQ(machine.policy.state(1), State::absent);
  EXPECT_EQ(machine.policy.state(2), State::loading);
}

TEST(Residency, ALongRequestHoldsUpOnlyThoseThatNeedItsPlace) {
  Machine machine(20, {{.bytes = 15}, {.bytes = 15}, {.bytes = 5}});
  machine.ask(0, 1000);
  machine.run(10);
  machine.ask(1);
  machine.run(1);
  machine.ask(2);
  machine.run(5);
  EXPECT_EQ(machine.policy.state(0), State::draining);
  EXPECT_EQ(machine.policy.in_the_way_of(1), std::vector<size_t>{0});
  EXPECT_EQ(machine.tenants[2].served, 1);

  // When its client gives up, the drain is called off.
  machine.tenants[1].waiting.clear();
  machine.tick();
  EXPECT_EQ(machine.policy.state(0), State::resident);
}

TEST(Residency, TwoThatFitTogetherEndUpTogetherWhateverCameBefore) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const std::vector<Tenant> tenants = random_tenants(random);
    const int64_t largest_bytes = std::ranges::max(tenants, {}, &Tenant::bytes).bytes;
    Machine machine(std::max(largest_bytes, tenants[0].bytes + tenants[1].bytes), tenants);
    play_random_traffic(machine, random);
    machine.run(200);
    for (size_t turn = 0; turn < 4; ++turn) {
      machine.ask(turn % 2);
      machine.run(20);
    }
    EXPECT_EQ(machine.policy.state(0), State::resident) << seed;
    EXPECT_EQ(machine.policy.state(1), State::resident) << seed;
  }
}

}  // namespace
}  // namespace plimsoll
