// One model's part in a plan.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/memory/workload.hpp"
#include "core/settings/speculation.hpp"

namespace plimsoll {

// A model at one capacity.
struct Footprint {
  // Whether the line is of the device's scratch.
  bool is_scratch(std::string_view item) const;
  // 0 if there is no such line.
  int64_t bytes_of(std::string_view item) const;

  Capacity capacity;
  // These two are as if it shared nothing with another model.
  Carver lines;      // On the host.
  Carver gpu_lines;  // On each GPU.
  Carver scratch;
  int64_t arena_bytes = 0;  // Of the device's, without the scratch.
};

struct DevicePrograms;

// What a running model takes of the heap: its graph, the lists of a step, and its scheduler.
int64_t bookkeeping_bytes(const ModelSpec& spec, const Capacity& capacity);

class ModelSizer {
 public:
  // The arguments must outlive this. Throws UsageError for settings that no budget can satisfy.
  // `chosen_parts` are offloaded if the settings leave the amount open.
  ModelSizer(const ModelSpec& spec, const Settings& settings, const Circumstances& circumstances,
             int64_t chosen_parts = 0);

  const Range<Capacity>& range() const { return range_; }
  const Workload& workload() const { return *workload_; }
  // Of a capacity in that range, to which it adds what is captured.
  Footprint footprint(Capacity capacity) const;
  // What has been lowered to come to this.
  std::vector<std::string> notices(const Capacity& capacity) const;

 private:
  struct OnDevice {
    Carver arena;
    Carver scratch;
    int64_t decoder_ops = 0;
    Carver offloaded;
    int64_t draft_arena_bytes = 0;
  };

  const OnDevice& on_device(const Capacity& capacity) const;

  const ModelSpec& spec_;
  Speculation speculation_;
  int64_t gpus_;
  bool captures_;
  double graph_share_;
  bool is_on_demand_;
  std::unique_ptr<kernels::Sizing> sizing_;
  std::unique_ptr<Workload> workload_;
  Range<Capacity> range_;
  mutable std::shared_ptr<const DevicePrograms> programs_;  // Made when they are first needed.
  // Placing tensors is most of the work, and a search comes back to the same bounds many times.
  mutable std::map<std::vector<int64_t>, OnDevice> on_device_;
};

}  // namespace plimsoll
