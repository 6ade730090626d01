#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/graph/model_spec.hpp"
#include "core/sdk/abi.h"
#include "kernels/row_function.hpp"

namespace plimsoll {

// An op that a plugin computes itself. It can be run only while the plugin is loaded.
class OwnOp final : public kernels::RowFunction {
 public:
  static constexpr size_t kMaxWeights = 8;

  // `weights` are loaded end to end. Throws if the name, the workspace or the function is not as the ABI says.
  OwnOp(const plimsoll_own_op& declared, const TensorStack& weights);

  std::string_view name() const override { return name_; }
  int64_t workspace_bytes() const override;
  void compute(const kernels::MapRows& op, int64_t row, std::byte* workspace) const noexcept override;

 private:
  std::string name_;
  std::vector<size_t> weight_lengths_;
  size_t workspace_bytes_;
  void (*compute_)(const plimsoll_row*);
};

// Its name, if the model has any.
std::optional<std::string_view> first_own_op(const ModelSpec& spec);

}  // namespace plimsoll
