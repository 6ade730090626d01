#include "core/graph/device_program.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace plimsoll {
namespace {

bool attends(const Node& node) {
  return node.kind == NodeKind::self_attention || node.kind == NodeKind::cross_attention ||
         node.kind == NodeKind::remember;
}

bool is_norm(const Node& node) { return node.kind == NodeKind::layer_norm || node.kind == NodeKind::rms_norm; }

// Whether an input's precision should follow the output's.
bool passes_through(const Node& node, size_t input) {
  return is_norm(node) || node.kind == NodeKind::clamp || node.kind == NodeKind::head_columns ||
         node.kind == NodeKind::activate || node.kind == NodeKind::scale ||
         (node.kind == NodeKind::rotate && input == 0);
}

bool goes_to_tensor_cores(const Node& node, size_t input) {
  return attends(node) || ((node.kind == NodeKind::linear || node.kind == NodeKind::experts) && input == 0);
}

bool can_write_halves(const Node& node) {
  if (node.kind == NodeKind::linear) return node.inputs[1] == kNoValue;
  return attends(node) || passes_through(node, 0) || node.kind == NodeKind::embed_tokens ||
         node.kind == NodeKind::embed_positions || node.kind == NodeKind::unfold;
}

class HalfRewriter {
 public:
  explicit HalfRewriter(DeviceProgram& program) : program_(program), nodes_(program.nodes) {}

  // `host_value` is read or written by the host, beside the program's input.
  void rewrite(ValueId host_value) {
    narrow(host_value);
    widen_matmuls();
    convert_attended_values();
    convert_audio_output();
    // Each of these removes one node, at or before i, when it succeeds.
    for (const auto absorb : {&HalfRewriter::absorb_gate, &HalfRewriter::absorb_rotations}) {
      for (size_t i = 0; i < nodes_.size();) {
        if (!(this->*absorb)(i)) ++i;
      }
    }
    for (size_t i = 0; i < nodes_.size(); ++i) update_in_place(i);
  }

 private:
  Storage& storage(ValueId id) { return program_.storage[program_.owner(id)]; }

  // How often the value's memory is read, from node `first` on.
  int64_t reads(ValueId id, size_t first = 0) const {
    const auto shares = [&](ValueId other) { return other != kNoValue && program_.owner(other) == program_.owner(id); };
    int64_t count =
        (shares(program_.output) ? 1 : 0) + (first <= program_.cut.node && shares(program_.cut.value) ? 1 : 0);
    for (size_t i = first; i < nodes_.size(); ++i) count += std::ranges::count_if(nodes_[i].inputs, shares);
    return count;
  }

  // Past the last node, if there is none.
  size_t writer(ValueId id) const { return std::ranges::find(nodes_, id, &Node::output) - nodes_.begin(); }

  Node take_node(size_t index) {
    Node node = std::move(nodes_[index]);
    nodes_.erase(nodes_.begin() + static_cast<ptrdiff_t>(index));
    if (index < program_.cut.node) --program_.cut.node;
    return node;
  }

  void insert_node(size_t index, Node node) {
    nodes_.insert(nodes_.begin() + static_cast<ptrdiff_t>(index), std::move(node));
    if (index < program_.cut.node) ++program_.cut.node;
  }

  // Backwards, so that a node's output is settled before its inputs are.
  void narrow(ValueId host_value) {
    const auto keep_full = [&](ValueId id) {
      if (id != kNoValue) storage(id).precision = Precision::full;
    };
    for (Storage& each : program_.storage) each.precision = Precision::half;
    keep_full(program_.input);
    keep_full(host_value);
    for (size_t index = nodes_.size(); index-- > 0;) {
      const Node& node = nodes_[index];
      if (!can_write_halves(node)) keep_full(node.output);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const bool follows_a_half = passes_through(node, i) && program_.precision(node.output) == Precision::half;
        if (!follows_a_half && !goes_to_tensor_cores(node, i)) keep_full(node.inputs[i]);
      }
    }
  }

  // What is made from such a product is as large, until a norm or an attention bounds it.
  void widen_matmuls() {
    const auto is_wide = [&](ValueId id) { return id != kNoValue && program_.precision(id) == Precision::wide_half; };
    for (const Node& node : nodes_) {
      if (is_norm(node) || attends(node) || program_.precision(node.output) == Precision::full) continue;
      const bool multiplies = node.kind == NodeKind::activate && node.inputs[1] != kNoValue;
      if (multiplies || std::ranges::any_of(node.inputs, is_wide))
        storage(node.output).precision = Precision::wide_half;
    }
  }

  // Makes a copy with 16 bits, just before a node. An `activate` with no activation only converts.
  ValueId insert_half_copy(ValueId id, size_t index) {
    Value value = program_.values[id];
    value.parent = kNoValue;
    value.first_column = 0;
    const auto copy = static_cast<ValueId>(program_.values.size());
    program_.values.push_back(value);
    program_.storage.push_back({Precision::half});
    insert_node(index, {.kind = NodeKind::activate, .inputs = {id, kNoValue, kNoValue}, .output = copy});
    return copy;
  }

  // Queries, keys and values have the cache's type, even if something else needs them in another.
  void convert_attended_values() {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (size_t input = 0; attends(nodes_[i]) && input < nodes_[i].inputs.size(); ++input) {
        const ValueId id = nodes_[i].inputs[input];
        if (id == kNoValue || program_.precision(id) == Precision::half) continue;
        const ValueId copy = insert_half_copy(id, i++);
        nodes_[i].inputs[input] = copy;
      }
    }
  }

  // Each layer of the decoder makes its keys and values from it, and would otherwise convert it anew.
  void convert_audio_output() {
    const EncoderCut cut = program_.cut;
    const auto multiplies_it = [&](const Node& node) {
      return node.kind == NodeKind::linear && node.inputs[0] == cut.value;
    };
    if (std::count_if(nodes_.begin() + static_cast<ptrdiff_t>(cut.node), nodes_.end(), multiplies_it) < 2) return;
    const ValueId copy = insert_half_copy(cut.value, cut.node);
    for (size_t i = cut.node; i < nodes_.size(); ++i) {
      if (multiplies_it(nodes_[i])) nodes_[i].inputs[0] = copy;
    }
  }

  bool absorb_gate(size_t index) {
    const Node& gating = nodes_[index];
    if (gating.kind != NodeKind::activate || gating.inputs[1] == kNoValue) return false;
    const Value& gates = program_.values[gating.inputs[0]];
    const Value& factors = program_.values[gating.inputs[1]];
    const ValueId both = gates.parent;
    if (both == kNoValue || factors.parent != both || program_.values[both].width != 2 * gates.width) return false;
    if (std::abs(gates.first_column - factors.first_column) != gates.width || reads(both) != 2) return false;
    if (writer(both) == nodes_.size()) return false;
    Node& matmul = nodes_[writer(both)];
    const bool is_convolution = matmul.conv.taps != 1 || matmul.conv.stride != 1 || matmul.conv.padding != 0;
    if (matmul.kind != NodeKind::linear || matmul.inputs[1] != kNoValue || is_convolution ||
        matmul.activation != kernels::Activation::none || program_.is_gated(matmul)) {
      return false;
    }
    // C++ leaves open which side of a multiplication a plugin records first.
    if (gates.first_column > 0) {
      if (matmul.matrix.size() != 2 || matmul.matrix.front().rows() != gates.width) return false;
      std::ranges::reverse(matmul.matrix);
      std::ranges::reverse(matmul.vectors[0]);
    }
    matmul.activation = gating.activation;
    matmul.output = gating.output;
    take_node(index);
    return true;
  }

  bool absorb_rotations(size_t index) {
    const Node& attention = nodes_[index];
    if (attention.kind != NodeKind::self_attention || program_.runs_on_host(attention)) return false;
    const auto is_its_own_rotation = [&](size_t at) {
      return at < nodes_.size() && nodes_[at].kind == NodeKind::rotate && reads(nodes_[at].output) == 1 &&
             nodes_[at].kv.head_width == attention.kv.head_width &&
             program_.precision(nodes_[at].inputs[0]) == Precision::half;
    };
    const ValueId queries = attention.inputs[0];
    const size_t of_queries = writer(queries);
    const size_t of_keys = writer(attention.inputs[1]);
    if (!is_its_own_rotation(of_queries) || !is_its_own_rotation(of_keys)) return false;
    if (nodes_[of_queries].inputs[1] != nodes_[of_keys].inputs[1]) return false;
    storage(queries).is_turned_by_store = true;
    const ValueId keys = take_node(of_keys).inputs[0];
    nodes_[index - 1].inputs[1] = keys;
    insert_node(index - 2, take_node(writer(queries)));
    return true;
  }

  void update_in_place(size_t index) {
    const Node& node = nodes_[index];
    const ValueId residual = node.inputs[1];
    if (node.kind != NodeKind::linear || residual == kNoValue || program_.values[residual].parent != kNoValue) return;
    if (reads(residual, index) == 1) storage(node.output).overwrites = residual;
  }

  DeviceProgram& program_;
  std::vector<Node>& nodes_;
};

}  // namespace

int64_t total_rows(const TensorStack& parts) {
  int64_t rows = 0;
  for (const TensorRef& part : parts) rows += part.held_rows();
  return rows;
}

kernels::DataType DeviceProgram::type(ValueId id, kernels::DataType half) const {
  if (precision(id) == Precision::full) return kernels::DataType::f32;
  return precision(id) == Precision::half ? half : kernels::DataType::bf16;
}

bool DeviceProgram::is_gated(const Node& node) const {
  return total_rows(node.matrix) == 2 * values[node.output].width;
}

DeviceProgram encoder_for_device(const ModelSpec& spec, bool has_half_activations) {
  DeviceProgram program{spec.encoder, std::vector<Storage>(spec.encoder.values.size())};
  const bool is_cut = spec.takes(InputKind::audio) && !spec.splices_audio();
  if (is_cut) program.cut = cut_encoder(spec.encoder);
  if (has_half_activations) HalfRewriter(program).rewrite(is_cut ? program.cut.value : program.output);
  return program;
}

DeviceProgram decoder_for_device(const ModelSpec& spec, bool has_half_activations, std::span<const int32_t> on_host) {
  DeviceProgram program{spec.decoder, std::vector<Storage>(spec.decoder.values.size())};
  for (const Node& node : program.nodes) {
    if (node.kind != NodeKind::self_attention) continue;
    program.storage[node.output].is_made_on_host = std::ranges::count(on_host, node.state) > 0;
  }
  if (has_half_activations) HalfRewriter(program).rewrite(spec.pools() ? program.output : kNoValue);
  return program;
}

}  // namespace plimsoll
