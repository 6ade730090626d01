#pragma once

#include <utility>
#include <vector>

#include "core/memory/joint_planner.hpp"

namespace plimsoll {

// A demand with settings of its own, which may be changed.
struct DemandCopy {
  explicit DemandCopy(Demand original) : demand(std::move(original)) {
    settings.reserve(demand.models.size());
    for (Demand::Model& model : demand.models) model.settings = &settings.emplace_back(*model.settings);
    if (demand.circumstances.serves) server = *std::exchange(demand.server.settings, &server);
  }
  DemandCopy(const DemandCopy&) = delete;
  DemandCopy& operator=(const DemandCopy&) = delete;

  Demand demand;
  std::vector<Settings> settings;
  ServerSettings server;
};

}  // namespace plimsoll
