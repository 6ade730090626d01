#include "core/runtime/self_check/self_check.hpp"

#include <map>
#include <tuple>
#include <type_traits>
#include <variant>

#include "core/runtime/self_check/trial.hpp"

namespace plimsoll {
namespace {

// Layers of other shapes may lie at the same address, in the pages of other groups.
using CacheKey = std::tuple<uintptr_t, int64_t, int64_t>;
CacheKey key_of(const kernels::KvCache& cache) { return {cache.data.value, cache.heads, cache.head_width}; }

}  // namespace

void check_device(const DeviceLayout& layout, kernels::Device& device, std::span<float> staging) {
  if (!layout.check_room) return;
  self_check::Trial trial(layout, device, staging);
  std::map<CacheKey, kernels::StoreKv> stores;  // The last into each cache.
  const auto check_op = [&]<class Op>(const Op& op) {
    if constexpr (std::is_same_v<Op, kernels::StoreKv>) {
      stores[key_of(op.cache)] = op;
    } else if constexpr (requires { op.cache.data, op.output; }) {
      check(trial, stores.at(key_of(op.cache)), op);
    } else if constexpr (requires { check(trial, op); }) {
      check(trial, op);
    }
  };
  layout.for_each_op([&](const kernels::Op& op) { std::visit(check_op, op); });
}

}  // namespace plimsoll
