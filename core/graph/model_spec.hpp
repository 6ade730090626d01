// A model as its plugin described it: shapes and names, with no weights and no device.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <plimsoll/kinds.hpp>
#include <string>
#include <vector>

#include "core/graph/pooling_spec.hpp"
#include "kernels/ops.hpp"
#include "preprocess/audio/log_mel.hpp"

namespace plimsoll {

// How a checkpoint stores a matrix that its publisher rounded to 4 or 8 bits: see core/graph/quantized_tensors.hpp.
struct QuantScheme {
  enum class Method : uint8_t { none, gptq, gptq_v2, awq, packed, integers, fp8, mxfp4 };

  Method method = Method::none;
  int64_t group_inputs = 0;
  bool reordered = false;  // The inputs of a group are not neighbours (act-order), so it cannot be stacked.
  int32_t bits = 4;
  int64_t block_outputs = 1;   // How many neighbouring outputs share their stored scales; at 0, all.
  bool is_symmetric = false;   // No zeros are stored.
  bool stays_16_bits = false;  // With no method: it is small, and nothing is to round it.

  bool operator==(const QuantScheme&) const = default;
};

// Codes of 4 bits are packed into words of 32.
inline constexpr int64_t kCodesPerWord = 8;

// How the rows or the columns of a stored tensor are sharded over a group of devices. Each run is as long as
// the TensorRef's shape says, and whatever lies beyond `end` is zeros.
struct Cut {
  int64_t whole = 0;  // How many are stored. At 0, nothing is cut.
  int64_t first = 0;
  int64_t end = 0;
  int64_t copies = 1;  // How many neighbouring members hold each run.

  bool operator==(const Cut&) const = default;
  int64_t start_of(int64_t member, int64_t run_length) const { return first + member / copies * run_length; }
};

// With a count above 0, a tensor is the first expert's, and stands for that of each: see expert_tensors.hpp.
struct ExpertCount {
  int64_t count = 0;
  int64_t held = 0;  // Member m of a group has so many, from `m * held` on.

  bool operator==(const ExpertCount&) const = default;
};

// A tensor of the checkpoint. One with no name holds `constant`, or zeros if that is empty.
struct TensorRef {
  std::string name;
  std::vector<int64_t> shape;  // For a matrix, [outputs, inputs], however it is stored.
  std::string other_name;      // What the checkpoint may call it instead.
  bool transposed = false;     // Stored as [inputs, outputs].
  QuantScheme scheme;
  std::vector<float> constant;
  float offset = 0;  // Added to each value of a vector as it is loaded.
  // If there are any, row i is row `picked_rows[i]` of the stored matrix, which has `stored_rows`.
  std::vector<int32_t> picked_rows;
  int64_t stored_rows = 0;
  std::optional<std::vector<int64_t>> stored_shape;  // If the checkpoint gives the same elements another shape.
  // With either of these, `shape` is that of one member's share.
  Cut row_cut;
  Cut column_cut;
  ExpertCount experts;

  bool operator==(const TensorRef&) const = default;
  int64_t rows() const { return shape.front(); }
  int64_t held_rows() const { return rows() * std::max<int64_t>(experts.held, 1); }
  int64_t row_width() const;
  int64_t whole_rows() const { return row_cut.whole > 0 ? row_cut.whole : rows(); }
  TensorRef whole() const;
};

// Tensors that are loaded one below the other, as a single matrix or vector.
using TensorStack = std::vector<TensorRef>;

using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

// The row count of a decoder's values, or an image encoder's: as many as the step has tokens, or the item patches.
inline constexpr int64_t kStepRows = 0;

struct Value {
  bool has_rows_of(const Value& other) const { return rows == other.rows && merged == other.merged; }

  int64_t rows = kStepRows;
  int64_t width = 0;
  // Set when the value has no storage of its own, but is some columns of another, which has.
  ValueId parent = kNoValue;
  int64_t first_column = 0;
  // It has a row for each token of an image, and not for each patch; or for each text, and not for each token.
  bool merged = false;
  bool differs = false;  // Between the members of a group: it is some columns, or one term of a sum.
};

enum class NodeKind : uint8_t {
  embed_tokens,     // output = matrix[token]
  embed_positions,  // output = matrix[position], which for a patch is y * columns + x in its item
  embed_types,      // output = matrix[the token's type]
  embed_adapters,   // output = matrix[the number of the request's adapter, or 0]
  linear,           // inputs: x, and a residual or none; vectors: a bias or none
  experts,          // inputs: x, scores; matrix: gate, up (or one for both), down; vectors: two biases, scales
  layer_norm,       // inputs: x; vectors: scale, shift
  rms_norm,         // inputs: x; vectors: scale, as wide as each run of columns that is normalised
  rotary_angles,    // of the rows' positions; vectors: frequencies (over any long ones), and the axis of each or none
  rotate,           // inputs: x, angles
  activate,         // inputs: x, and a factor or none
  add,              // inputs: left, right
  scale,            // inputs: x, and a factor for each row or none; vectors: one for each column, or none
  concatenate,      // inputs: left, right
  own_op,           // inputs: one to three; vectors: its weights, as one stack
  self_attention,   // inputs: queries, keys, values; vectors: sinks or none
  causal_conv,      // inputs: x; vectors: weights, and a bias or none
  gated_delta,      // inputs: queries, keys, values, a, b; vectors: A_log, dt_bias; kv: only the keys' head width
  head_columns,     // inputs: x
  remember,         // inputs: keys, values; no output
  cross_attention,  // inputs: queries
  splice_images,    // inputs: x; output = x, with the encoder's outputs in the rows of image or audio tokens
  unfold,           // inputs: x
  clamp,            // inputs: x; vectors: the least and the most, as one stack
  repeat_vector,    // vectors: what each row holds
  corner_shares,    // output = the weight that each patch gives the corner that `lookup` names
  pool,             // inputs: x; output = a row for each text, as ModelSpec::pooling says
  sum_shards,       // inputs: x; output = the sum of every member's x
  join_shards,      // inputs: x; output = every member's x side by side, as far as its width
};

struct KvShape {
  int64_t heads = 0;
  int64_t head_width = 0;
};

// Those that are left out are absent.
struct NodeInputs : std::array<ValueId, 5> {
  constexpr NodeInputs(ValueId a = kNoValue, ValueId b = kNoValue, ValueId c = kNoValue)
      : array{a, b, c, kNoValue, kNoValue} {}
};

// A number for each row of an encoder, which the host works out.
struct Lookup {
  enum class Kind : uint8_t {
    none,
    y,  // A patch's, plus `first`.
    x,
    // A table of `side` x `side` entries is stretched over the item, with their corners aligned. A patch lies among
    // four entries, of which `first` names one, in row-major order.
    corner,
    in_chunk,  // A token's place in its chunk of audio.
  };

  Kind kind = Kind::none;
  int32_t first = 0;
  int32_t side = 0;
};

struct Node {
  NodeKind kind{};
  NodeInputs inputs;
  ValueId output = kNoValue;
  TensorStack matrix;
  std::array<TensorStack, 3> vectors;
  kernels::Convolution conv;
  kernels::Activation activation = kernels::Activation::none;
  float epsilon = 0;
  float scale = 0;             // Of scale, of rotary_angles, and of an attention's scores.
  int64_t sliding_window = 0;  // Of the decoder's self_attention; 0 for none.
  bool windowed = false;       // Of an image encoder's self_attention: a patch sees only its own window.
  float soft_cap = 0;          // Of a self_attention's scores; 0 for none.
  bool shares_cache = false;   // A self_attention whose keys and values an earlier one has stored.
  float growth = 0;            // These two are as in kernels::RotaryAngles.
  int32_t growth_period = 0;
  bool sees_whole_images = false;  // Of the decoder's self_attention: a token of an item sees its later tokens too.
  Lookup lookup;                   // In place of the rows' positions.
  kernels::Unfolding unfolding;
  int64_t first_column = 0;  // Of splice_images, in the encoder's output.
  KvShape kv;                // For rotate, the heads of its input.
  // Which of the model's paged layers (the decoder's self_attention) or memories (remember, cross_attention).
  int32_t state = -1;
  std::shared_ptr<const kernels::RowFunction> function;  // Of own_op.
  kernels::HeadRange head_range;                         // Of head_columns.
  kernels::Routing routing;                              // Of experts.
  kernels::Gating gating;                                // The same.
};

// Straight-line code: each value is written once, before it is read.
struct Program {
  std::vector<Value> values;
  std::vector<Node> nodes;
  ValueId input = kNoValue;   // Written by the host before the first node.
  ValueId output = kNoValue;  // Read after the last node.
};

struct AlignmentHead {
  int32_t layer = 0;  // Counts the decoder's cross_attention nodes.
  int32_t memory = 0;
  int64_t query_head = 0;
  int64_t kv_head = 0;
};

// What an image encoder takes. It runs on one item at a time: a whole image, or a tile of one.
//
// Three-axis positions are (0, y, x) for a patch. In the decoder, text has (p, p, p); the tokens of an item that starts
// at p have (p, p + y, p + x), and text resumes at p + max(rows, columns).
struct ImageInput {
  int64_t token_side() const { return patch * merge; }
  int64_t token_patches() const { return merge * merge; }
  int64_t token_floats() const { return 3 * frames * token_side() * token_side(); }

  // The side of a patch, in pixels. A row of the encoder's input is one patch, as [channel][frame][y][x].
  int64_t patch = 0;
  int64_t frames = 1;  // How often the picture is repeated.
  int64_t merge = 1;   // A token is merge x merge patches, in consecutive rows and row-major order.
  // The side, in tokens, of the windows of a windowed attention. The host orders the tokens window by window, and puts
  // the outputs back in row-major order.
  int64_t attention_window = 0;

  // value = (float(byte * rescale) - mean) / deviation
  double rescale = 1;
  std::array<float, 3> mean{};
  std::array<float, 3> deviation{1, 1, 1};

  // The worst-case item. The planner picks a bound between these.
  int64_t min_item_tokens = 0;
  int64_t max_item_tokens = 0;
  // The most that one image has.
  int64_t max_items = 0;
  int64_t extra_tokens = 0;       // Among its placeholder tokens, beside those of its items.
  int64_t extra_view_pixels = 0;  // In its views, beyond the area of its items.

  int32_t marker = -1;         // Stands for a whole image in a prompt.
  int32_t placeholder = -1;    // Stands for each embedding once that is expanded.
  int32_t stand_in = -1;       // What the decoder's tables are asked for in those places.
  std::string row_break;       // Written between the rows of an item's tokens.
  bool channels_last = false;  // A patch is [frame][y][x][channel].
  // Which of the decoder's layers let the tokens of an item see each other in both directions.
  enum class Bidirectional : uint8_t { never, in_sliding_layers, always } bidirectional = Bidirectional::never;
};

// Audio whose encoding takes the place of tokens in the decoder's prompt. The encoder's program is for one block of a
// window. It runs on as many blocks, and on as many chunks of the last one, as the samples reach.
struct SplicedAudio {
  int64_t chunk_tokens() const { return (chunk_frames + token_frames - 1) / token_frames; }
  int64_t tokens_in(int64_t frames) const {
    return frames / chunk_frames * chunk_tokens() + (frames % chunk_frames + token_frames - 1) / token_frames;
  }

  int64_t block_frames = 0;  // At 0, the decoder attends to memories instead.
  int64_t chunk_frames = 0;
  int64_t token_frames = 0;
  int32_t placeholder = -1;
};

struct DeclaredFormats;

// A tensor that a checkpoint may have in place of some of each expert's: [expert][part][...].
struct FusedExperts {
  std::string name;
  std::string other_name;
  std::vector<int64_t> shape;
  std::vector<std::string> parts;  // The first expert's names.
};

struct ModelSpec {
  std::string architecture;
  int64_t shards = 1;  // Above 1, the programs and the state are those of each of so many devices.

  uint32_t inputs = 0;  // A bit for each InputKind.
  OutputKind output = OutputKind::text;

  // The worst-case inputs.
  audio::LogMelSpec window{};
  SplicedAudio spliced_audio;
  ImageInput image;
  int64_t max_context = 0;
  int64_t min_context = 0;
  // Above 0, all the tokens of a sequence that is longer than this take RoPE's long frequencies.
  int64_t short_context = 0;

  Program encoder;
  Program decoder;                // Over the packed tokens of many sequences. So a text encoder's program is here too.
  TensorRef output_matrix;        // Turns the decoder's output into logits. A model that pools has none.
  float logit_cap = 0;            // Above 0, a logit x becomes logit_cap * tanh(x / logit_cap).
  bool is_bidirectional = false;  // It is a text encoder: each row sees its whole text, and there is no KV cache.
  int64_t token_types = 0;        // How many a text encoder tells apart; at 0, it does not read them.
  int32_t uncounted_token = -1;   // If a text encoder has one, it is at position 0, and the others count from 1.
  int64_t adapters = 0;           // How many LoRA adapters a request may choose from.
  PoolingSpec pooling;
  const ModelSpec* draft = nullptr;  // The smaller model that guesses its next tokens, if it has one.
  // What a checkpoint may hold beside the weights that the programs use.
  std::vector<std::string> ignored_tensors;
  std::vector<FusedExperts> fused_experts;
  std::shared_ptr<DeclaredFormats> formats;  // Of the family's thoughts and calls, if its plugin has any.

  // State, by lifetime: for each token, and for each encoded item. For each sequence, see sequence_state.hpp.
  std::vector<KvShape> paged_layers;
  std::vector<KvShape> memories;
  int64_t memory_tokens = 0;

  std::vector<AlignmentHead> alignment_heads;
  int64_t alignment_workspace_bytes = 0;
  int64_t driver_state_bytes = 0;
  bool takes_pieces = false;  // Its driver does.

  void declare(InputKind kind) { inputs |= 1U << static_cast<int>(kind); }
  bool takes(InputKind kind) const { return (inputs >> static_cast<int>(kind) & 1U) != 0; }
  bool takes_media() const { return takes(InputKind::image) || takes(InputKind::audio); }
  bool splices_audio() const { return spliced_audio.block_frames > 0; }
  bool gives(OutputKind kind) const { return output == kind; }
  bool pools() const { return gives(OutputKind::embedding) || gives(OutputKind::score); }
  int64_t dimensions() const { return pools() ? decoder.values[decoder.output].width : 0; }
  int64_t vocabulary() const;
  int64_t window_samples() const { return int64_t{window.frames} * window.hop; }
};

inline int64_t TensorRef::row_width() const {
  int64_t width = 1;
  for (size_t axis = 1; axis < shape.size(); ++axis) width *= shape[axis];
  return width;
}

inline int64_t ModelSpec::vocabulary() const {
  if (!pools()) return output_matrix.whole_rows();
  int64_t tokens = INT32_MAX;
  for (const Node& node : decoder.nodes) {
    if (node.kind == NodeKind::embed_tokens) tokens = std::min(tokens, node.matrix.front().whole_rows());
  }
  return tokens;
}

inline TensorRef TensorRef::whole() const {
  TensorRef tensor = *this;
  tensor.shape.front() = whole_rows();
  if (column_cut.whole > 0) tensor.shape.back() = column_cut.whole;
  tensor.row_cut = tensor.column_cut = {};
  return tensor;
}

}  // namespace plimsoll
