#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "core/server/openai/context.hpp"

namespace plimsoll {

struct LedgerReading {
  std::string_view name;
  std::string_view model;  // Empty if all models share it.
  int64_t capacity_bytes = 0;
  int64_t reserved_bytes = 0;
  int64_t waiting = 0;
};

// Always the same ledgers, in the same order.
void read_ledgers(const openai::Context& context, const std::function<void(const LedgerReading&)>& use);

}  // namespace plimsoll
