// The tests' small language model, with its norms and its gate computed by ops of the plugin's own.
#include <array>
#include <cmath>
#include <plimsoll/sdk/plugin.hpp>
#include <vector>

namespace {

namespace sdk = plimsoll::sdk;

// Sums the squares in pairs, in the workspace.
void normalise(const sdk::Row& row) noexcept {
  const std::span<const float> x = row.input(0);
  const std::span<double> sums = row.workspace<double>();
  for (size_t i = 0; i < x.size(); ++i) sums[i] = double{x[i]} * x[i];
  for (size_t gap = 1; gap < x.size(); gap *= 2) {
    for (size_t i = 0; i + gap < x.size(); i += 2 * gap) sums[i] += sums[i + gap];
  }
  const double root = std::sqrt(sums[0] / static_cast<double>(x.size()) + row.weight(1)[0]);
  for (size_t i = 0; i < x.size(); ++i) row.output()[i] = static_cast<float>(x[i] / root) * row.weight(0)[i];
}

void gate(const sdk::Row& row) noexcept {
  for (size_t i = 0; i < row.output().size(); ++i) {
    row.output()[i] = row.input(0)[i] / (1 + std::exp(-row.input(0)[i])) * row.input(1)[i];
  }
}

void describe(sdk::Model& model) {
  const sdk::Config json = model.config();
  const auto size = [&](const char* key) { return json[key].integer(1, 1 << 16); };
  const int64_t width = size("hidden_size");
  const int64_t hidden = size("intermediate_size");
  const int64_t heads = size("num_attention_heads");
  const int64_t kv_heads = size("num_key_value_heads");
  const int64_t head_width = width / heads;
  const std::array epsilon{static_cast<float>(json["rms_norm_eps"].real(0, 1))};
  const size_t workspace_bytes = json["norm_workspace_bytes"].integer_or(8 * width, 8 * width, INT32_MAX);
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_width; i += 2) {
    frequencies.push_back(std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(head_width)));
  }

  const auto norm = [&](const sdk::Value& x, const sdk::Weights& w) {
    return sdk::own_op<normalise>(
        {"pairwise_norm", {x}, {w.tensor("weight", {width}), w.constants(epsilon)}, width, workspace_bytes});
  };
  const auto project = [](const sdk::Value& x, const sdk::Weights& w, int64_t outputs) {
    return linear(x, w, outputs, sdk::Bias::none);
  };
  const sdk::Weights w = model.weights()["model"];
  const sdk::Decoder step = model.decoder({.max_context = size("max_position_embeddings")});
  sdk::Value x = embed(step.tokens(), w["embed_tokens"], {size("vocab_size"), width});
  const sdk::Value angles = rotary_angles(positions(x), frequencies);
  for (int64_t i = 0; i < size("num_hidden_layers"); ++i) {
    const sdk::Weights layer = w["layers"][i];
    layer.ignore("self_attn.rotary_emb.inv_freq");
    sdk::Value y = norm(x, layer["input_layernorm"]);
    const sdk::Value queries = rotate(project(y, layer["self_attn.q_proj"], width), angles, heads);
    const sdk::Value keys = rotate(project(y, layer["self_attn.k_proj"], kv_heads * head_width), angles, kv_heads);
    const sdk::Value values = project(y, layer["self_attn.v_proj"], kv_heads * head_width);
    x = x + project(self_attention(queries, keys, values, heads), layer["self_attn.o_proj"], width);
    y = norm(x, layer["post_attention_layernorm"]);
    const std::vector inputs{project(y, layer["mlp.gate_proj"], hidden), project(y, layer["mlp.up_proj"], hidden)};
    x = x + project(sdk::own_op<gate>({"gate", inputs, {}, hidden}), layer["mlp.down_proj"], width);
  }
  step.predict(norm(x, w["norm"]), model.weights()["lm_head"], size("vocab_size"));
}

}  // namespace

PLIMSOLL_PLUGIN(describe, "FrozenForCausalLM")
