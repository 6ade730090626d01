#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/engine/loader.hpp"
#include "core/engine/region_device.hpp"
#include "core/engine/runner.hpp"
#include "core/schedule/residency.hpp"

namespace plimsoll {

// The memory that the models on demand share. It swaps them as Residency decides, and holds their requests meanwhile.
// To the step thread it is one more model, whose steps are the loader's turns.
class ModelRegion final : public ScheduledModel {
 public:
  struct Tenant {
    Runner& runner;
    const PlannedModel& model;
    int64_t bytes;
  };

  struct Surroundings {
    kernels::Device& device;
    MediaCache& cache;
    Sharing sharing;
    double step_timeout_seconds;
    Log log;  // Is told of each swap, on the loader's thread.
  };

  // All that the arguments refer to must outlive this.
  ModelRegion(int64_t bytes, std::span<const Tenant> tenants, const ServerSettings& settings, Surroundings around);
  ~ModelRegion() override;

  // Before the device is sealed, for each tenant once it is open: loads it, which finds a bad checkpoint and warms a
  // GPU, and lets it go again. Returns what Runner::load does.
  int64_t try_out(const Runner& runner);

  // After the tenants have attended.
  void attend() override;
  Deadline next_attention() const override;
  bool has_requests() const override { return swap_.has_value(); }
  bool step(double slice_seconds) override;
  void count_step(double /*seconds*/) override {}
  void wake_clients() override {}

 private:
  struct Member : Tenant {
    Member(const Tenant& tenant, kernels::Device& whole) : Tenant(tenant), device(whole) {}

    RegionDevice device;
    bool is_checked = false;  // Its files, since its requests began to wait.
    std::string last_failure;
  };

  double seconds_at(Deadline time) const { return std::chrono::duration<double>(time - start_).count(); }
  std::string names_of(std::span<const size_t> models) const;
  void check_files(Member& member);
  void begin_swap(Residency::Swap swap);
  void end_swap(const std::optional<std::string>& failure);
  void fail_waiting(Member& member, const std::string& why);
  void refuse_overdue(size_t model, Deadline now);

  Surroundings around_;
  Clock::duration patience_;
  kernels::Address base_;
  Deadline start_ = Clock::now();
  std::deque<Member> members_;
  Residency residency_;
  std::vector<Residency::Requests> requests_;
  std::optional<Residency::Swap> swap_;
  Deadline swap_start_;
  std::optional<Loader> loader_;
};

}  // namespace plimsoll
