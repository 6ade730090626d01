// A model laid out in a device's arena: where every tensor lies, and its programs as ops over those addresses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/graph/model_spec.hpp"
#include "core/memory/capacity.hpp"
#include "core/memory/carver.hpp"
#include "core/memory/host_ops.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

struct MatrixSlot {
  TensorStack parts;
  kernels::Matrix matrix;
};

struct VectorSlot {
  TensorStack parts;
  kernels::Address data;
};

struct WeightSlots {
  std::vector<MatrixSlot> matrices;
  std::vector<VectorSlot> vectors;
};

// What lies in the host's memory for each GPU: see offload.hpp.
struct OffloadedLayout : WeightSlots {
  bool has_layer(size_t paged_layer) const {
    return std::ranges::count(paged_layers, static_cast<int32_t>(paged_layer)) > 0;
  }

  std::vector<int32_t> paged_layers;  // Those of the layout whose caches are here.
  HostRooms rooms;
  Carver arena;
};

// An op at the bounds. A step shrinks it to its own rows: a smaller tensor is a prefix of its slot.
struct Instruction {
  kernels::Op op;
  bool on_memory = false;          // It writes or reads the state of encoded items.
  bool splices = false;            // Once it has run, the rows of image tokens in its output are replaced.
  bool is_pooled = false;          // Its output has a row for each text, and not for each token.
  int64_t first_column = 0;        // Of the encoder's output, if it splices.
  bool sees_whole_images = false;  // An attention, which is given `row_ends` in a step that has image tokens.
  Lookup lookup;                   // What StepTensors::lookups must hold first.
  int32_t page_group = 0;       // Of a paged layer's ops. A step has slots and spans for each group, one after another.
  bool on_host = false;         // It is offloaded: see host_ops.hpp.
  bool keeps_output = false;    // On the host, for the next instruction alone.
  bool has_host_input = false;  // That next instruction.
};

// The integers that describe a step. All are i32, but for the spans, rules and selections.
struct StepTensors {
  kernels::Address tokens;
  kernels::Address positions;
  kernels::Address slots;
  kernels::Address grid;      // Three positions a row, if the model asks for them.
  kernels::Address adapters;  // One a row, if the model has any.
  kernels::Address block_table;
  kernels::Address sequence_spans;
  kernels::Address state_slots;  // One for each of those spans, if the model has state for each sequence.
  kernels::Address memory_spans;
  kernels::Address item_spans;  // One for each item of an encoder's batch.
  // An image encoder's: a span for each window, and the slots that go with those.
  kernels::Address window_spans;
  kernels::Address window_slots;
  kernels::Address lookups;   // For each row of an encoder, a Lookup's i32 or f32.
  kernels::Address row_ends;  // See kernels::Attention.
  // Of a model that pools. For each text it has the one row that stands for it, or else a PoolSpan.
  kernels::Address types;
  kernels::Address pooled_rows;
  kernels::Address pool_spans;
  kernels::Address pool_carry;
  // 0, 1, 2...: an encoder's positions, and the slots and block table of whatever lies in consecutive pages.
  kernels::Address counting;
  int64_t counting_length = 0;
};

// The process's pool, as one model cuts its pages from it. With no blocks, its KV cache is in its own arena.
struct KvBlocks {
  kernels::Address data;
  int64_t blocks = 0;
  int64_t block_bytes = 0;
  int64_t block_pages = 0;
};

inline constexpr int64_t kCheckTableBytes = 4096;

struct DeviceLayout : WeightSlots {
  // Each that the device runs, at its largest size.
  template <class Visit>
  void for_each_op(Visit visit) const {
    for (const Instruction& instruction : encoder) visit(instruction.op);
    for (const Instruction& instruction : decoder) {
      if (!instruction.on_host) visit(instruction.op);
    }
    for (size_t i = 0; i < paged_layers.size(); ++i) {
      if (!offloaded.has_layer(i)) visit(kernels::CopyPage{paged_layers[i]});
    }
    for (const kernels::AttentionWeights& op : alignment) visit(op);
    if (pooled.data) return;
    visit(gather_hidden);
    visit(logits);
    if (join_logits) visit(*join_logits);
    if (cap_logits) visit(*cap_logits);
    visit(select);
    if (score.scores) visit(score);
  }

  OffloadedLayout offloaded;
  std::vector<kernels::KvCache> paged_layers;
  std::vector<int32_t> layer_groups;         // Of each of those.
  std::vector<kernels::KvCache> page_parts;  // Enough of those to cover a page of any group.
  std::vector<kernels::KvCache> memories;
  kernels::Rows states;  // A row for each slot, of which each recurrent op has some columns.
  int64_t pages_per_item = 0;
  StepTensors step;

  kernels::Rows features;
  kernels::Rows embeddings;  // An image encoder's output.
  std::vector<Instruction> encoder;
  std::vector<Instruction> decoder;
  // An audio encoder's output, which is dense, and the first of the instructions that turn it into memories.
  kernels::Rows audio_output;
  size_t remembering_start = 0;
  // If audio is spliced, `features` and `audio_output` hold a window, and the program's output is `embeddings`.
  kernels::Rows block_features;
  kernels::Rows spliced_audio;  // A window's output for each request.

  kernels::Rows pooled;  // The output of a model that pools, which is in f32. It has no logits.

  // One tile of logits. Their tables have Capacity::sampled_rows entries.
  kernels::GatherRows gather_hidden;
  kernels::Linear logits;
  std::optional<kernels::JoinShards> join_logits;  // In a group, where `logits` gives each member a share.
  std::optional<kernels::Activate> cap_logits;
  kernels::Select select;
  kernels::Score score;

  // For each alignment head: its queries, for every position of every request, and the op that weighs them.
  std::vector<kernels::AttentionWeights> alignment;

  kernels::Address workspace;
  // For the self-check: kCheckTableBytes, and then room for a row of any matrix, in f32. Absent on the CPU.
  kernels::Address check_room;
  Carver arena;
  Carver scratch;  // Nothing in it outlasts a step, so models that take turns can share it.
};

// `base` and `scratch` are where the two arenas lie. `half_format` is that of the weights that are not quantised, and
// of the activations and caches where a back end has half activations; it changes no size. `host_base` is where the
// arena of what is offloaded lies.
DeviceLayout lay_out_device(const ModelSpec& spec, const Capacity& capacity, const kernels::Sizing& sizing,
                            kernels::Address base = {kernels::kAlignmentBytes},
                            kernels::Address scratch = {kernels::kAlignmentBytes},
                            kernels::WeightFormat half_format = kernels::WeightFormat::f16, const KvBlocks& pool = {},
                            kernels::Address host_base = {kernels::kAlignmentBytes});

}  // namespace plimsoll
