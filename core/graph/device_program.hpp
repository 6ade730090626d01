// A program as one back end runs it: with a type for each value, and with the ops that only that back end fuses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/graph/encoder_cut.hpp"
#include "core/graph/model_spec.hpp"

namespace plimsoll {

int64_t total_rows(const TensorStack& parts);

enum class Precision : uint8_t {
  full,       // f32
  half,       // The model's own type of 16 bits.
  wide_half,  // bf16, in any model: a product of two activations outgrows f16.
};

struct Storage {
  Precision precision = Precision::full;
  // The residual whose memory this value takes over.
  ValueId overwrites = kNoValue;
  // Set for queries whose `rotate` comes just before their self_attention, and is done by its StoreKv. That attention's
  // keys are not turned yet, and take the same angles.
  bool is_turned_by_store = false;
  // Beside a GPU: the CPU runs the node that writes it; and only the next node reads it, also on the CPU.
  bool is_made_on_host = false;
  bool stays_on_host = false;
};

struct DeviceProgram : Program {
  ValueId owner(ValueId id) const { return values[id].parent == kNoValue ? id : values[id].parent; }
  Precision precision(ValueId id) const { return storage[owner(id)].precision; }
  // `half` is the model's type of 16 bits.
  kernels::DataType type(ValueId id, kernels::DataType half) const;
  // A linear whose matrix has twice its output's width: see kernels::Linear::is_gated.
  bool is_gated(const Node& node) const;
  bool runs_on_host(const Node& node) const { return node.output != kNoValue && storage[node.output].is_made_on_host; }

  std::vector<Storage> storage;  // By value; meaningless for one that has a parent.
  EncoderCut cut;                // Of an audio encoder.
};

// Each is the model's own program, all in f32, unless the back end has half activations. Then:
//  - a value has 16 bits if it leads only to matmuls and attentions, maybe through norms, rotations and activations.
//    The residual stream, angles, what devices exchange, and what the host reads or writes keep f32;
//  - gate, up and their activation are one linear;
//  - queries and keys are turned as the keys are stored;
//  - a residual that nothing reads again is updated in place.
DeviceProgram encoder_for_device(const ModelSpec& spec, bool has_half_activations);
// Attention over the paged layers in `on_host` is the CPU's, so nothing is fused into it.
DeviceProgram decoder_for_device(const ModelSpec& spec, bool has_half_activations,
                                 std::span<const int32_t> on_host = {});

}  // namespace plimsoll
