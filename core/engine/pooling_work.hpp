#pragma once

#include <utility>

#include "core/engine/open_request.hpp"
#include "core/memory/ledger.hpp"
#include "core/runtime/pooling_request.hpp"

namespace plimsoll {

// An admitted request for vectors or scores.
struct PoolingWork final : Work {
  PoolingWork(Ledger::Reservation price, const PoolingShape& shape, const Capacity& capacity,
              PoolingRequest::Ending ending)
      : reservation(std::move(price)), request(shape, capacity, ending) {}

  Ledger::Reservation reservation;
  PoolingRequest request;

  // The step thread's own.
  bool is_counted_as_running = false;
  int64_t counted_texts = 0;
};

}  // namespace plimsoll
