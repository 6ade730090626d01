#include "core/memory/lowering.hpp"

#include <algorithm>

#include "core/graph/sequence_state.hpp"

namespace plimsoll {
namespace {

using kernels::Address;
using kernels::Rows;

class Lowering {
 public:
  Lowering(const ModelSpec& spec, const Capacity& capacity, DeviceLayout& layout, const WeightPlaces& weights,
           const PlacedProgram& placed)
      : spec_(spec), capacity_(capacity), layout_(layout), weights_(weights), placed_(placed) {}

  std::vector<Instruction> lower() const {
    const StepTensors& step = layout_.step;
    std::vector<Instruction> code;
    int64_t used_state_floats = 0;
    for (size_t index = 0; index < placed_.program.nodes.size(); ++index) {
      if (placed_.is_encoder && index == placed_.program.cut.node) layout_.remembering_start = code.size();
      const Node& node = placed_.program.nodes[index];
      const auto in = [&](size_t position) { return placed_.rows(node.inputs[position]); };
      const Rows out = placed_.rows(node.output);
      const size_t first_instruction = code.size();
      switch (node.kind) {
        case NodeKind::embed_tokens:
          code.push_back({kernels::Embed{step.tokens, weights_.matrix(node.matrix, MatrixUse::token_table), out,
                                         spec_.shards > 1}});
          break;
        case NodeKind::embed_positions:
          code.push_back(
              {.op = kernels::Embed{positions(node), weights_.matrix(node.matrix, MatrixUse::position_table), out},
               .lookup = node.lookup});
          break;
        case NodeKind::embed_types:
          code.push_back({kernels::Embed{step.types, weights_.matrix(node.matrix, MatrixUse::position_table), out}});
          break;
        case NodeKind::embed_adapters:
          code.push_back({kernels::Embed{step.adapters, weights_.matrix(node.matrix, MatrixUse::position_table), out}});
          break;
        case NodeKind::linear:
          code.push_back(matmul(node, linear(node, in(0), in(1), out)));
          break;
        case NodeKind::experts:
          code.push_back(matmul(node, experts(node, in(0), in(1), out)));
          break;
        case NodeKind::layer_norm:
          code.push_back({kernels::LayerNorm{in(0), weights_.vector(node.vectors[0]), weights_.vector(node.vectors[1]),
                                             node.epsilon, out}});
          break;
        case NodeKind::rms_norm:
          code.push_back({kernels::RmsNorm{in(0), weights_.vector(node.vectors[0]), total_rows(node.vectors[0]),
                                           node.epsilon, out}});
          break;
        case NodeKind::rotary_angles:
          code.push_back({.op = angles(node, out), .lookup = node.lookup});
          break;
        case NodeKind::rotate:
          if (placed_.program.storage[node.output].is_turned_by_store) break;
          code.push_back({kernels::Rotate{in(0), in(1), node.kv.head_width, out}});
          break;
        case NodeKind::activate:
          code.push_back({kernels::Activate{in(0), node.activation, out, in(1)}});
          break;
        case NodeKind::add:
          code.push_back({kernels::Add{in(0), in(1), out}});
          break;
        case NodeKind::concatenate:
          code.push_back({kernels::Activate{.input = in(0), .output = slice_columns(out, 0, in(0).width)}});
          code.push_back({kernels::Activate{.input = in(1), .output = slice_columns(out, in(0).width, in(1).width)}});
          break;
        case NodeKind::scale: {
          if (node.inputs[1] != kNoValue) {
            code.push_back({kernels::Activate{.input = in(0), .output = out, .factor = in(1)}});
            break;
          }
          const TensorStack same{{.shape = {out.width}, .offset = node.scale}};
          const Rows factors{weights_.vector(node.vectors[0].empty() ? same : node.vectors[0]), out.count, out.width,
                             0};
          code.push_back({kernels::Activate{.input = in(0), .output = out, .factor = factors}});
          break;
        }
        case NodeKind::own_op:
          code.push_back(
              {kernels::MapRows{node.function.get(), {in(0), in(1), in(2)}, weights_.vector(node.vectors[0]), out}});
          break;
        case NodeKind::self_attention:
          lower_self_attention(index, code);
          break;
        case NodeKind::splice_images:
          code.push_back({.op = kernels::GatherRows{.input = in(0), .output = out},
                          .splices = true,
                          .first_column = node.first_column});
          break;
        case NodeKind::unfold:
          code.push_back({kernels::Unfold{in(0), node.unfolding, out}});
          break;
        case NodeKind::clamp:
          code.push_back({kernels::Clamp{in(0), weights_.vector(node.vectors[0]), out}});
          break;
        case NodeKind::repeat_vector:
          code.push_back({kernels::GatherRows{{weights_.vector(node.vectors[0]), out.count, out.width, 0}, {}, out}});
          break;
        case NodeKind::corner_shares:
          code.push_back({.op = kernels::GatherRows{{step.lookups, out.count, 1, 1}, {}, out}, .lookup = node.lookup});
          break;
        case NodeKind::causal_conv:
          code.push_back(
              {kernels::CausalConv{in(0), weights_.vector(node.vectors[0]), weights_.vector(node.vectors[1]),
                                   node.conv.taps, node.activation, take_states(node, used_state_floats), out}});
          break;
        case NodeKind::gated_delta:
          code.push_back({kernels::GatedDelta{in(0), in(1), in(2), in(3), in(4), weights_.vector(node.vectors[0]),
                                              weights_.vector(node.vectors[1]), node.kv.head_width, node.epsilon,
                                              take_states(node, used_state_floats), out}});
          break;
        case NodeKind::head_columns:
          code.push_back({kernels::HeadColumns{in(0), node.head_range, out}});
          break;
        case NodeKind::remember:
          code.push_back({kernels::StoreKv{in(0), in(1), step.counting, layout_.memories[node.state]}, true});
          break;
        case NodeKind::cross_attention:
          code.push_back({attention(node, in(0), layout_.memories[node.state], step.memory_spans, capacity_.requests,
                                    {std::min(out.count, capacity_.context), spec_.memory_tokens}, out),
                          true});
          break;
        case NodeKind::pool:
          code.push_back({pooling(in(0), out)});
          break;
        case NodeKind::sum_shards:
          code.push_back({kernels::SumShards{in(0), out}});
          break;
        case NodeKind::join_shards:
          code.push_back({kernels::JoinShards{in(0), out}});
          break;
      }
      for (size_t i = first_instruction; spec_.pools() && i < code.size(); ++i) {
        code[i].is_pooled = placed_.program.values[node.output].merged;
      }
    }
    return code;
  }

 private:
  kernels::SequenceStates take_states(const Node& node, int64_t& used_floats) const {
    const Rows own = slice_columns(layout_.states, used_floats, state_floats(placed_.program, node));
    used_floats += own.width;
    return {own, layout_.step.sequence_spans, layout_.step.state_slots, capacity_.sequences()};
  }

  kernels::RotaryAngles angles(const Node& node, const Rows& out) const {
    const Address frequencies = weights_.vector(node.vectors[0]);
    const int64_t bytes = node.vectors[0].front().rows() * int64_t{sizeof(float)};
    return {.positions = node.vectors[1].empty() ? positions(node) : layout_.step.grid,
            .frequencies = frequencies,
            .scale = node.scale,
            .output = out,
            .axes = weights_.vector(node.vectors[1]),
            .long_frequencies = node.vectors[0].size() > 1 ? frequencies + bytes : Address{},
            .growth = node.growth,
            .growth_period = node.growth_period};
  }

  Address positions(const Node& node) const {
    if (node.lookup.kind != Lookup::Kind::none) return layout_.step.lookups;
    return placed_.is_encoder && spec_.takes(InputKind::audio) ? layout_.step.counting : layout_.step.positions;
  }

  Side side_of(const Node& node) const {
    if (!placed_.program.runs_on_host(node)) return Side::device;
    return node.kind == NodeKind::experts ? Side::host_experts : Side::host_layers;
  }

  Instruction matmul(const Node& node, const kernels::Op& op) const {
    const DeviceProgram& program = placed_.program;
    return {.op = op,
            .on_host = program.runs_on_host(node),
            .keeps_output = program.storage[node.output].stays_on_host,
            .has_host_input = program.storage[node.inputs[0]].stays_on_host};
  }

  kernels::Linear linear(const Node& node, const Rows& input, const Rows& residual, const Rows& out) const {
    const Side side = side_of(node);
    const bool on_images = spec_.takes(InputKind::image) && placed_.is_encoder;
    return {.input = input,
            .weights = weights_.matrix(node.matrix, on_images ? MatrixUse::image_matmul : MatrixUse::matmul, side),
            .bias = weights_.vector(node.vectors[0], side),
            .conv = node.conv,
            .activation = node.activation,
            .residual = residual,
            .output = out,
            .is_gated = placed_.program.is_gated(node)};
  }

  kernels::Experts experts(const Node& node, const Rows& input, const Rows& scores, const Rows& out) const {
    const Side side = side_of(node);
    const TensorRef& down = node.matrix.back();
    // Each member has its own of these numbers.
    TensorRef first{.shape = {1}, .row_cut = {.whole = spec_.shards, .end = spec_.shards}};
    for (int64_t m = 0; m < spec_.shards; ++m) first.constant.push_back(static_cast<float>(m * down.experts.held));
    return {.input = input,
            .scores = scores,
            .routing = node.routing,
            .gate_up = weights_.matrix({node.matrix.begin(), node.matrix.end() - 1}, MatrixUse::matmul, side),
            .gate_up_bias = weights_.vector(node.vectors[0], side),
            .gating = node.gating,
            .down = weights_.matrix({down}, MatrixUse::matmul, side),
            .down_bias = weights_.vector(node.vectors[1], side),
            .scales = weights_.vector(node.vectors[2], side),
            .first_expert = spec_.shards > 1 ? weights_.vector({first}, side) : Address(),
            .output = out};
  }

  kernels::Op pooling(const Rows& input, const Rows& out) const {
    const StepTensors& step = layout_.step;
    const PoolingMethod method = spec_.pooling.method;
    if (picks_one_row(method)) return kernels::GatherRows{input, step.pooled_rows, out};
    const auto reduction = method == PoolingMethod::mean ? kernels::Reduction::mean : kernels::Reduction::max;
    return kernels::Pool{input, step.pool_spans, reduction, step.pool_carry, out};
  }

  void lower_self_attention(size_t index, std::vector<Instruction>& code) const {
    const StepTensors& step = layout_.step;
    const Node& node = placed_.program.nodes[index];
    const auto in = [&](size_t position) { return placed_.rows(node.inputs[position]); };
    const Rows out = placed_.rows(node.output);
    kernels::KvCache cache = node.state >= 0 ? layout_.paged_layers[node.state] : placed_.cache(index);
    if (node.state < 0) cache.may_round = capacity_.rounds_activations;
    const kernels::Attention attend =
        placed_.is_encoder ? over_own_rows(node, in(0), out, cache) : over_sequences(node, in(0), out, cache);
    const Address own_slots = node.windowed ? step.window_slots : step.counting;
    kernels::StoreKv store{in(1), in(2), placed_.is_encoder ? own_slots : step.slots, attend.cache};
    if (placed_.program.storage[node.inputs[0]].is_turned_by_store) {
      const Node& rotation = placed_.program.nodes[index - 1];
      store.queries = placed_.rows(rotation.inputs[0]);
      store.angles = placed_.rows(rotation.inputs[1]);
      store.rotated_queries = attend.queries;
    }
    const int32_t group = node.state >= 0 ? layout_.layer_groups[node.state] : 0;
    const bool on_host = placed_.program.runs_on_host(node);
    if (!node.shares_cache) code.push_back({.op = store, .page_group = group, .on_host = on_host});
    code.push_back(
        {.op = attend, .sees_whole_images = node.sees_whole_images, .page_group = group, .on_host = on_host});
  }

  // Over consecutive pages, with every token in view.
  kernels::Attention attention(const Node& node, const Rows& queries, const kernels::KvCache& cache, Address spans,
                               int64_t span_count, kernels::SpanBounds span, const Rows& out) const {
    if (span.rows > kernels::kMaxDecodeSpanRows) {
      span.prefill_spans = std::min(span_count, queries.count / (kernels::kMaxDecodeSpanRows + 1));
    }
    return {.queries = queries,
            .heads = queries.width / cache.head_width,
            .scale = node.scale,
            .cache = cache,
            .spans = spans,
            .span_count = span_count,
            .block_table = layout_.step.counting,
            .output = out,
            .bounds = span,
            .soft_cap = node.soft_cap,
            .sinks = weights_.vector(node.vectors[0], side_of(node))};
  }

  kernels::Attention over_own_rows(const Node& node, const Rows& queries, const Rows& out,
                                   const kernels::KvCache& cache) const {
    const RowBounds& item = placed_.bounds;
    const int64_t rows = queries.count / item.items;
    if (!node.windowed) return attention(node, queries, cache, layout_.step.item_spans, item.items, {rows, rows}, out);
    const int64_t window_rows =
        std::min(rows, spec_.image.attention_window * spec_.image.attention_window * spec_.image.token_patches());
    return attention(node, queries, cache, layout_.step.window_spans, item.windows, {window_rows, window_rows}, out);
  }

  kernels::Attention over_sequences(const Node& node, const Rows& queries, const Rows& out,
                                    const kernels::KvCache& cache) const {
    kernels::Attention attend = attention(node, queries, cache, layout_.step.sequence_spans, capacity_.sequences(),
                                          {std::min(queries.count, capacity_.context), capacity_.context}, out);
    attend.causal = !spec_.is_bidirectional;
    attend.sliding_window = node.sliding_window;
    if (!spec_.pools()) attend.block_table = layout_.step.block_table;
    return attend;
  }

  const ModelSpec& spec_;
  const Capacity& capacity_;
  DeviceLayout& layout_;
  const WeightPlaces& weights_;
  const PlacedProgram& placed_;
};

}  // namespace

void lower(const ModelSpec& spec, const Capacity& capacity, const PlacedProgram& placed, const WeightPlaces& weights,
           DeviceLayout& layout) {
  (placed.is_encoder ? layout.encoder : layout.decoder) = Lowering(spec, capacity, layout, weights, placed).lower();
}

}  // namespace plimsoll
