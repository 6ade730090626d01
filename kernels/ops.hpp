// The operations that every back end implements, over memory that it owns.
//
// An output never overlaps an input, but where an op says so. On the CPU, each output row depends on its own inputs
// alone, bit for bit: not on the other rows, their number, the page numbers or the thread count.
//
// The CPU takes only f32 tensors, and none of the members marked as fused: see Sizing::has_half_activations.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <variant>

#include "kernels/address.hpp"
#include "kernels/matrix.hpp"

namespace plimsoll::kernels {

// Arithmetic is in f32 or on tensor cores, whatever is stored. A store to f16 saturates, unless cuBLASLt makes it.
enum class DataType : uint8_t { f32, f16, bf16 };

constexpr int64_t element_bytes(DataType type) { return type == DataType::f32 ? 4 : 2; }

// A row-major tensor, or a range of columns of one: row r starts `r * stride` elements in. Any width is allowed.
// Angles, logits and attention weights are always f32.
struct Rows {
  Address data;
  int64_t count = 0;
  int64_t width = 0;
  int64_t stride = 0;
  DataType type = DataType::f32;
};

inline Rows slice_rows(Rows rows, int64_t first, int64_t count) {
  rows.data = rows.data + first * rows.stride * element_bytes(rows.type);
  rows.count = count;
  return rows;
}

inline Rows slice_columns(Rows rows, int64_t first, int64_t width) {
  rows.data = rows.data + first * element_bytes(rows.type);
  rows.width = width;
  return rows;
}

inline constexpr int64_t kPageTokens = 32;
inline constexpr int64_t kMaxHeadWidth = 512;

// int8 is symmetric, with one scale for each key and each value of each head. bf16 goes with bf16 activations.
enum class KvFormat : uint8_t { f16, int8, bf16 };

// One layer's keys and values, in the back end's own layout. Unwritten places may hold any bits.
struct KvCache {
  Address data;
  int64_t pages = 0;
  int64_t heads = 0;
  int64_t head_width = 0;  // A multiple of 8, at most kMaxHeadWidth.
  KvFormat format = KvFormat::f16;
  bool may_round = false;  // At 16 bits: a back end may hold scaled integers in the same room, and attend in integers.
  // Above 0, a page's heads are neighbours, and pages are this many bytes apart. A multiple of kAlignmentBytes.
  int64_t page_stride = 0;
  // Above 0, each run of so many pages is laid out as a cache by itself, and the runs are `block_stride` bytes apart.
  int64_t block_pages = 0;
  int64_t block_stride = 0;

  // From `data`, for a back end that would otherwise have pages `dense_stride` bytes apart.
  constexpr int64_t offset_of(int64_t page, int64_t dense_stride) const {
    const int64_t stride = page_stride > 0 ? page_stride : dense_stride;
    if (block_pages == 0) return page * stride;
    const int64_t block = static_cast<uint32_t>(page) / static_cast<uint32_t>(block_pages);
    return block * block_stride + (page - block * block_pages) * stride;
  }
};

// `gelu` is the exact form, with erf. `quick_gelu` is x * logistic(1.702 x).
enum class Activation : uint8_t { none, gelu, gelu_tanh, silu, quick_gelu, tanh, sigmoid, relu };

// Makes a Linear a convolution over rows: output row r reads the `taps` input rows from `r * stride - padding`, joined
// end to end. Rows outside the input are zeros.
struct Convolution {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t padding = 0;
};

// output = activation(input * weights^T + bias) + residual. `bias` (f32) and `residual` may be absent. The residual has
// the output's type, and on a back end with half activations it may be the output itself.
struct Linear {
  auto tensors() { return std::tie(input, residual, output); }

  Rows input;
  Matrix weights;
  Address bias;
  Convolution conv;
  Activation activation = Activation::none;
  Rows residual;
  Rows output;
  // Fused. The weights and the bias have twice the output's width: gates, then factors. With y = input * weights^T +
  // bias, output = activation(y's first half) * y's second half. There is no residual and no convolution.
  bool is_gated = false;
};

inline constexpr int64_t kMaxExperts = 4096;
inline constexpr int64_t kMaxChosenExperts = 64;
// Of the inputs and the outputs of an expert's matrices.
inline constexpr int64_t kExpertMultiple = 16;

// A row takes the experts with the highest scores: the lower number wins a tie, and NaN comes last. Their shares are a
// softmax over their own scores if it `normalises`, or else over all.
struct Routing {
  int64_t chosen = 0;
  bool normalises = true;
};

// activation(gate) * up. With a limit above 0 it is activation(alpha * gate) / alpha * (up + 1), where the gate is at
// most the limit, and `up` within it of 0.
struct Gating {
  Activation activation = Activation::none;
  bool is_interleaved = false;  // Gate and up take turns. Otherwise an expert's gates come first.
  float limit = 0;
  float alpha = 1;
};

// output = the sum, over a row's chosen experts, of share * down(gating(gate_up(input))). Each matrix and bias (f32,
// or absent) has the outputs of one expert after another's. The matrices have no input order, and at int4 they have
// input scales.
struct Experts {
  auto tensors() { return std::tie(input, scores, output); }
  int64_t held_experts() const { return down.outputs / output.width; }

  Rows input;
  Rows scores;  // A column for each expert.
  Routing routing;
  Matrix gate_up;
  Address gate_up_bias;
  Gating gating;
  Matrix down;
  Address down_bias;
  Address scales;        // f32, or absent: a factor of each expert's share.
  Address first_expert;  // An f32, or absent for 0: the first that the matrices hold. Other experts add nothing.
  Rows output;
};

// output[r] = table[ids[r]], with i32 ids.
struct Embed {
  auto tensors() { return std::tie(output); }

  Address ids;
  Matrix table;
  Rows output;
  // Member m of a group holds the rows of the ids from `m * table.outputs` on, and gives zeros for any other id.
  bool is_sharded = false;
};

// `scale` and `shift` are f32 vectors.
struct LayerNorm {
  auto tensors() { return std::tie(input, output); }

  Rows input;
  Address scale;
  Address shift;
  float epsilon = 0;
  Rows output;
};

// Divides each run of `group_width` columns by its root mean square, and multiplies it by `scale` (f32[group_width]).
struct RmsNorm {
  auto tensors() { return std::tie(input, output); }

  Rows input;
  Address scale;
  int64_t group_width = 0;
  float epsilon = 0;
  Rows output;
};

inline constexpr int64_t kPositionAxes = 3;
// Added to the positions of a sequence that is to have RotaryAngles::long_frequencies.
inline constexpr int32_t kLongSequence = 1 << 30;

// With n = output.width / 2, and the angle a = position * frequencies[i] rounded to f32: output[i] = scale * cos(a),
// and output[n + i] = scale * sin(a). Positions are i32, below 2^24.
struct RotaryAngles {
  auto tensors() { return std::tie(output); }

  Address positions;
  Address frequencies;  // f32[n], from 0 to 1.
  float scale = 1;
  Rows output;
  // f32[n], each 0, 1 or 2. If present, a row has kPositionAxes positions, and these say which each frequency takes.
  Address axes;
  Address long_frequencies;  // f32[n], or absent.
  // With a period above 0, the scale is multiplied by 1 + growth * ln(1 + floor(position / period)).
  float growth = 0;
  int32_t growth_period = 0;
};

// In each head, turns the pair of columns i and n + i by angle i, where n = angles.width / 2. Columns from 2n on are
// copied.
struct Rotate {
  auto tensors() { return std::tie(input, angles, output); }

  Rows input;
  Rows angles;
  int64_t head_width = 0;
  Rows output;
};

struct Add {
  auto tensors() { return std::tie(left, right, output); }

  Rows left;
  Rows right;
  Rows output;
};

// output = activation(input) * factor, which may be absent. With a stride of 0, one row of factors serves every row;
// with a width of 1, one factor serves every column.
struct Activate {
  auto tensors() { return std::tie(input, output, factor); }

  Rows input;
  Activation activation = Activation::none;
  Rows output;
  Rows factor;
  float cap = 0;  // Above 0, output = cap * activation(input / cap). There is no factor, and it may work in place.
};

class RowFunction;

inline constexpr size_t kMaxMappedInputs = 3;

// output[r] = function(inputs[r], weights). Only a back end whose memory is the host's has it.
struct MapRows {
  auto tensors() { return std::tie(inputs[0], inputs[1], inputs[2], output); }

  const RowFunction* function = nullptr;
  std::array<Rows, kMaxMappedInputs> inputs;  // The last ones may be absent.
  Address weights;                            // f32, or absent.
  Rows output;
};

// output[r] = input[indices[r]], with i32 indices; input[r] when they are absent.
struct GatherRows {
  auto tensors() { return std::tie(input, output); }

  Rows input;
  Address indices;
  Rows output;
};

// output = the input, kept from `bounds[0]` to `bounds[1]` (f32).
struct Clamp {
  auto tensors() { return std::tie(input, output); }

  Rows input;
  Address bounds;
  Rows output;
};

// A window that slides along one axis of a grid.
struct Slide {
  int64_t places() const { return (cells + 2 * padding - taps) / stride + 1; }

  int64_t cells = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t padding = 0;
};

// Rows, read end to end, are grids of [outer][inner][channel]. A row may hold several cells, but no part of one.
struct Unfolding {
  Slide outer;
  Slide inner;
  int64_t channels = 1;
  bool channels_first = false;
};

// im2col: a row for each place of the window, by [grid][outer][inner]. It holds [inner tap][outer tap][channel], or
// with `channels_first`, [channel][inner tap][outer tap]. Cells outside the grid are zeros.
struct Unfold {
  auto tensors() { return std::tie(input, output); }

  Rows input;
  Unfolding shape;
  Rows output;
};

enum class Reduction : uint8_t { mean, max };

// The rows that one text has in a step. A text may be spread over several steps, if no other in them is.
struct PoolSpan {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t earlier_rows = 0;  // That earlier steps have left in the carry.
  int32_t goes_on = 0;       // Not 0: the span is left in the carry, and its output is undefined.
};

// output[s] = the mean, or the largest, of each column over the rows of span s, taken in order. All is f32.
struct Pool {
  auto tensors() { return std::tie(input); }

  Rows input;
  Address spans;  // PoolSpan[output.count]
  Reduction reduction = Reduction::mean;
  Address carry;  // A row.
  Rows output;
};

// Writes row r to place `slots[r]` (i32), which is `page * kPageTokens + index in the page`. Values beyond the range of
// f16 saturate. A device that captures graphs skips a row whose slot is negative: such rows pad a step.
struct StoreKv {
  auto tensors() { return std::tie(keys, values, angles, queries, rotated_queries); }

  Rows keys;
  Rows values;
  Address slots;
  KvCache cache;
  // Fused. With angles, the keys are turned as by Rotate on their way, and `queries` are turned into `rotated_queries`,
  // which may be `queries` itself. Queries, keys and values have one type.
  Rows angles;
  Rows queries;
  Rows rotated_queries;
};

struct CopyPage {
  static auto tensors() { return std::tie(); }

  KvCache cache;
  int64_t from = 0;
  int64_t to = 0;
};

// Consecutive query rows that look at the same tokens. Token t is in page `block_table[first_page + t / kPageTokens]`.
struct AttentionSpan {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t tokens = 0;
  int32_t first_page = 0;
};

// A span with more rows than this is a prefill's or an encoder's. A decoding sequence has one, and its beams a few.
inline constexpr int32_t kMaxDecodeSpanRows = 16;

// Upper bounds on an attention's spans, from which a back end chooses its method without reading them. They change no
// result.
struct SpanBounds {
  int64_t rows = 0;    // Of any one span.
  int64_t tokens = 0;  // The same.
  int64_t prefill_spans = 0;
};

// softmax(scale * q k^T) v for each head. `heads` is a multiple of `cache.heads`, and neighbours share a KV head.
// When causal, a span's rows are its last tokens: row i sees tokens 0 to `tokens - rows + i`. The block table's entries
// for pages that no row of the span sees are not read. Spans are in the order of their rows. In a padded step, the last
// spans have no rows, and the last rows have no span: their output is undefined.
struct Attention {
  auto tensors() { return std::tie(queries, output); }

  Rows queries;
  int64_t heads = 0;
  float scale = 0;
  bool causal = false;
  KvCache cache;
  Address spans;  // AttentionSpan[span_count]
  int64_t span_count = 0;
  Address block_table;  // i32
  Rows output;
  int64_t sliding_window = 0;  // When causal and above 0, a row sees only this many tokens, of which it is the last.
  SpanBounds bounds;           // All 0 if they are not known.
  float soft_cap = 0;          // Above 0, each scaled score s becomes soft_cap * tanh(s / soft_cap).
  Address sinks;               // f32[heads], or absent: a score in each softmax that has no value.
  // When causal and present, an i32 for each query row: it sees the tokens before this one, which is after its own and
  // within its span's. They never fall within a span. A sliding window still counts back from the row's own token.
  Address row_ends;
};

// output = softmax(scale * q k^T) for one head, over the first `output.width` tokens of the pages that follow one
// another from `first_page`. The queries are `cache.head_width` wide.
struct AttentionWeights {
  auto tensors() { return std::tie(queries, output); }

  Rows queries;
  float scale = 0;
  KvCache cache;
  int64_t head = 0;
  int64_t first_page = 0;
  Rows output;
};

// One op's state for each sequence, in f32 and in the back end's own layout. Each span goes on from its slot, or from
// zeros if its rows are all its tokens, and leaves there the state after its last row. No two spans have one slot. A
// span with no rows touches none, and the output of a row with no span is undefined.
struct SequenceStates {
  Rows slots;            // A row for each.
  Address spans;         // AttentionSpan[span_count]
  Address slot_of_span;  // i32
  int64_t span_count = 0;
};

inline constexpr int64_t kMaxCausalTaps = 8;

// output = activation(bias + each column convolved over its sequence's last `taps` rows). All is f32. The state has
// `taps - 1` floats a column.
struct CausalConv {
  auto tensors() { return std::tie(input, output); }

  Rows input;
  Address weights;  // [column][tap], the row's own tap last.
  Address bias;     // May be absent.
  int64_t taps = 2;
  Activation activation = Activation::none;
  SequenceStates states;
  Rows output;
};

inline constexpr int64_t kMaxDeltaHeadWidth = 256;

// The gated delta rule: see core/sdk/recurrent.hpp. All is f32, and head widths are multiples of 8. The state has
// `key_width` floats for each column of the values.
struct GatedDelta {
  auto tensors() { return std::tie(queries, keys, values, a, b, output); }
  int64_t heads() const { return a.width; }
  int64_t heads_per_key() const { return heads() / (keys.width / key_width); }
  int64_t value_width() const { return values.width / heads(); }

  Rows queries;
  Rows keys;
  Rows values;
  Rows a;
  Rows b;
  Address log_rates;  // For each head.
  Address a_bias;     // The same.
  int64_t key_width = 0;
  float epsilon = 0;
  SequenceStates states;
  Rows output;
};

// `count` columns of each head, from its `first`.
struct HeadRange {
  constexpr int64_t source_of(int64_t column) const { return column / count * head_width + first + column % count; }

  int64_t head_width = 0;
  int64_t first = 0;
  int64_t count = 0;
};

// Copies them side by side.
struct HeadColumns {
  auto tensors() { return std::tie(input, output); }

  Rows input;
  HeadRange range;
  Rows output;
};

// The tokens from `begin` up to, but without, `end`.
struct TokenRange {
  int32_t begin = 0;
  int32_t end = 0;
};

inline constexpr int kMaxTokenRanges = 4;
inline constexpr int kMaxCandidates = 17;

// Changes one logit x before a token is chosen: y = x + bias; then y / repetition if y > 0, or else y * repetition;
// then less `penalty`. A bias of minus infinity forbids the token, and a result too large for f32 saturates.
struct LogitEdit {
  int32_t token = 0;
  float bias = 0;
  float repetition = 1;
  float penalty = 0;
};

// How to choose from one row of logits.
struct SelectRule {
  // A token may be chosen if it is in one of these ranges (in order, disjoint, maybe empty) and is not suppressed, and
  // is in the mask, if there is one.
  std::array<TokenRange, kMaxTokenRanges> allowed;
  // If the choosable tokens in this range are together likelier than each one outside it, only they remain.
  TokenRange pooled;
  // At 0, the `count` likeliest tokens, best first, the lower id winning a tie. Above 0, one draw from
  // softmax(logits / temperature): the token, in order of id, at which the running sum passes `uniform`.
  float temperature = 0;
  float uniform = 0;
  int32_t count = 1;
  // A token whose log-probability over the whole vocabulary, before any rule, is wanted; or -1.
  int32_t probe = -1;
  // This row's part of Select::edits, in any order, with no token twice. They come before all else but the probe.
  int32_t first_edit = 0;
  int32_t edit_count = 0;
  // These narrow a draw, in this order, after the temperature; each works on what the last has left. Tokens that tie at
  // a cut are all kept.
  float min_p = 0;    // Keeps those at least this many times as likely as the likeliest.
  int32_t top_k = 0;  // Above 0, keeps that many of the likeliest.
  float top_p = 1;    // Keeps the fewest of the likeliest that together have this probability.
  // Where this row's mask starts in Select::masks, or -1 if it has none.
  int32_t first_mask_word = -1;
};

struct Selection {
  int32_t count = 0;  // Fewer than asked for when fewer remain. A logit that is not finite cannot be chosen.
  std::array<int32_t, kMaxCandidates> tokens{};
  std::array<float, kMaxCandidates> logprobs{};  // Among the tokens that remain after every cut, at temperature 1.
  float probe_logprob = 0;
};

// Reduces each row of logits where it lies, so that logits never leave the device.
struct Select {
  auto tensors() { return std::tie(logits); }

  Rows logits;
  Address suppressed;  // One bit a token, in u32 words, lowest bit first. May be absent.
  Address rules;       // SelectRule[logits.count]
  Address selections;  // Selection[logits.count]
  Address edits;       // LogitEdit[]. May be absent if no rule has any. The logits themselves stay as they are.
  Address masks;  // Bits as in `suppressed`, but set for the tokens that may be chosen. May be absent like `edits`.
};

inline constexpr int kMaxTopScores = 20;

struct ScoreQuery {
  int32_t token = -1;  // Within the row. Below 0, the row is skipped and its Scores stay as they are.
  int32_t top = 0;     // How many of the likeliest tokens are wanted too: at most kMaxTopScores, and the row's width.
};

// Log-probabilities over the whole vocabulary, at temperature 1. A logit that is not finite counts as minus infinity.
struct Scores {
  float logprob = 0;
  int32_t rank = 0;  // From 1, in the order of `top_tokens`: best first, the lower id winning a tie.
  std::array<int32_t, kMaxTopScores> top_tokens{};
  std::array<float, kMaxTopScores> top_logprobs{};
};

struct Score {
  auto tensors() { return std::tie(logits); }

  Rows logits;
  Address queries;  // ScoreQuery[logits.count]
  Address scores;   // Scores[logits.count]
};

// Stands for the token that selection `index` will hold, before the host has read it.
constexpr int32_t selected_token(int32_t index) { return -2 - index; }

// Replaces each selected_token among some i32 ids, in place, with that selection's first token, or 0 if it has none.
struct ResolveTokens {
  static auto tensors() { return std::tie(); }

  Address ids;
  int64_t count = 0;
  int64_t stride = 1;  // In ids.
  Address selections;
};

// Every member of a group runs these two together, and gets the same bits. A lone device is a group of one.

// output = the sum of the members' inputs. Neither has gaps between its rows.
struct SumShards {
  auto tensors() { return std::tie(input, output); }

  Rows input;
  Rows output;
};

// output[r] = the members' input[r], end to end, and cut off at `output.width`. The input has no gaps between its rows.
struct JoinShards {
  auto tensors() { return std::tie(input, output); }

  Rows input;
  Rows output;
};

// Each lists, in `tensors`, those of its members that have a row for each row of a step.
using Op = std::variant<Linear, Experts, Embed, CausalConv, GatedDelta, HeadColumns, LayerNorm, RmsNorm, RotaryAngles,
                        Rotate, Add, Activate, Clamp, Unfold, GatherRows, StoreKv, CopyPage, Attention,
                        AttentionWeights, Select, Score, ResolveTokens, SumShards, JoinShards, MapRows, Pool>;

}  // namespace plimsoll::kernels
