// The layout for a back end with half activations, run on the reference device against the layout in f32.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/graph/fuse.hpp"
#include "core/graph/shard.hpp"
#include "core/memory/device_layout.hpp"
#include "kernels/cuda/sizing/cuda_sizing.hpp"
#include "kernels/elements.hpp"
#include "kernels/reference/reference_device.hpp"
#include "tests/support/laid_out_model.hpp"
#include "tests/support/toy_model.hpp"

namespace plimsoll {
namespace {

using kernels::DataType;
using kernels::Rows;
using kernels::WeightFormat;
using sdk::Weights;

constexpr int32_t kRows = 5;
constexpr Capacity kCapacity{.step_rows = kRows, .context = 32};
constexpr double kEpsilon = 1e-5;
constexpr int64_t kWidth = 32;

sdk::Value normed(const sdk::Value& x, const Weights& w) { return rms_norm(x, w["norm"], kEpsilon); }

// Every decoder needs one.
sdk::Value attended(const sdk::Value& x, const Weights& w) {
  const sdk::Value input = normed(x, w["last"]);
  return x + self_attention(input, input, input, 4);
}

// Two layers of `Block` on a residual stream.
template <sdk::Value (*Block)(const sdk::Value&, const Weights&)>
void around(sdk::Model& model) {
  const Weights w = model.weights();
  const sdk::Decoder step = model.decoder({.max_context = 100});
  sdk::Value x = embed(step.tokens(), w["tokens"], {50, kWidth});
  for (int64_t i = 0; i < 2; ++i) x = x + Block(x, w[i]);
  step.predict(normed(attended(x, w), w), w["head"], 50);
}

template <sdk::Value (*Block)(const sdk::Value&, const Weights&)>
ModelSpec model_of() {
  return testing::record_toy_text<around<Block>>();
}

sdk::Value angles_of(const sdk::Value& x, float frequency = 1) {
  return rotary_angles(positions(x), std::vector(2, frequency));
}

sdk::Value head_norms(const sdk::Value& x, const Weights& w) {
  return sdk::attention(
      normed(x, w), w,
      {.heads = 4, .kv_heads = 2, .head_width = 8, .rope = {.frequencies = {1, 0.1F}}, .head_norm_epsilon = kEpsilon});
}

sdk::Value norm_after(const sdk::Value& x, const Weights& w) {
  return rms_norm(sdk::gated_mlp(normed(x, w), w, {.hidden = 48}), w["after"], kEpsilon);
}

sdk::Value up_before_gate(const sdk::Value& x, const Weights& w) {
  const sdk::Value input = normed(x, w);
  const sdk::Value up = linear(input, w["up"], 48);
  const sdk::Value gate = linear(input, w["gate"], 48);
  return linear(silu(gate) * up, w["down"], kWidth);
}

sdk::Value one_matrix_for_both(const sdk::Value& x, const Weights& w) {
  const sdk::Value both = linear(normed(x, w), w["both"], 96);
  return linear(gelu(columns(both, 0, 48)) * columns(both, 48, 48), w["down"], kWidth);
}

sdk::Value factors_read_twice(const sdk::Value& x, const Weights& w) {
  const sdk::Value both = linear(normed(x, w), w["both"], 2 * kWidth);
  const sdk::Value factors = columns(both, kWidth, kWidth);
  return linear(silu(columns(both, 0, kWidth)) * factors, w["down"], kWidth) + factors;
}

sdk::Value unlike_angles(const sdk::Value& x, const Weights& w) {
  const sdk::Value input = normed(x, w);
  const sdk::Value queries = rotate(input, angles_of(x), 4);
  return linear(self_attention(queries, rotate(input, angles_of(x, 0.5F), 4), input, 4), w["out"], kWidth);
}

sdk::Value values_from_the_stream(const sdk::Value& x, const Weights& w) {
  const sdk::Value queries = rotate(x, angles_of(x), 4);
  return linear(self_attention(queries, rotate(normed(x, w), angles_of(x), 4), x, 4), w["out"], kWidth);
}

sdk::Value stream_as_input(const sdk::Value& x, const Weights& w) { return linear(x, w["out"], kWidth); }

sdk::Value stream_read_later(const sdk::Value& x, const Weights& w) {
  return normed(x + linear(normed(x, w), w["out"], kWidth), w["second"]);
}

void two_memories(sdk::Model& model) {
  const Weights w = model.weights();
  const sdk::Value mel = model.audio_encoder({16'000, 400, 160, 16, 10});
  const sdk::Value encoded = layer_norm(linear(mel, w["in"], kWidth), w["norm"], kEpsilon);
  std::vector<sdk::Memory> memories;
  memories.reserve(2);
  for (int64_t i = 0; i < 2; ++i) {
    memories.push_back(remember(linear(encoded, w[i]["k"], kWidth), linear(encoded, w[i]["v"], kWidth), 2));
  }
  const sdk::Decoder step = model.decoder({.max_context = 100, .min_context = 16});
  sdk::Value x = embed(step.tokens(), w["tokens"], {50, kWidth});
  for (int64_t i = 0; i < 2; ++i) x = x + linear(cross_attention(normed(x, w[i]), memories[i]), w[i]["out"], kWidth);
  step.predict(attended(x, w), w["head"], 50);
}

template <class Op>
std::vector<Op> ops_in(const std::vector<Instruction>& code) {
  std::vector<Op> ops;
  for (const Instruction& instruction : code) {
    if (const auto* op = std::get_if<Op>(&instruction.op)) ops.push_back(*op);
  }
  return ops;
}

DeviceLayout half_layout(ModelSpec spec, WeightFormat format = WeightFormat::f16) {
  fuse(spec);
  return lay_out_device(spec, kCapacity, kernels::make_reference_device(true)->sizing(), {64}, {64}, format);
}

// Of the last row of one prompt.
std::vector<float> logits_of(const ModelSpec& spec, bool has_halves, WeightFormat format, float mlp_gain = 1) {
  const std::unique_ptr<kernels::Device> device = kernels::make_reference_device(has_halves);
  const DeviceLayout layout =
      testing::lay_out_with_weights(spec, kCapacity, *device, format, [&](const TensorRef& part) {
        if (part.name.ends_with("down_proj.weight")) return 1 / (mlp_gain * mlp_gain);
        return part.name.ends_with("gate_proj.weight") || part.name.ends_with("up_proj.weight") ? mlp_gain : 1;
      });
  const auto upload = [&](kernels::Address to, const auto& values) {
    device->upload(to, std::as_bytes(std::span(values)));
  };
  std::vector<int32_t> counting(std::max<int64_t>(kRows, layout.step.counting_length));
  std::iota(counting.begin(), counting.end(), 0);
  const std::span<const int32_t> rows = std::span(counting).first(kRows);
  upload(layout.step.counting, std::span(counting).first(layout.step.counting_length));
  for (const kernels::Address table : {layout.step.tokens, layout.step.positions, layout.step.slots})
    upload(table, rows);
  upload(layout.step.sequence_spans, std::vector{kernels::AttentionSpan{.rows = kRows, .tokens = kRows}});
  upload(layout.step.memory_spans,
         std::vector{kernels::AttentionSpan{0, kRows, static_cast<int32_t>(spec.memory_tokens)}});
  upload(layout.gather_hidden.indices, rows.last(1));
  for (int64_t i = 0; i < layout.features.count * layout.features.width; ++i)
    set_element(layout.features, 0, i, std::sin(i));
  for (const auto* code : {&layout.encoder, &layout.decoder}) {
    for (const Instruction& instruction : *code) device->run(instruction.op, {});
  }
  kernels::GatherRows gather = layout.gather_hidden;
  gather.output.count = 1;
  device->run(gather, {});
  device->run(layout.logits, {});
  const float* logits = row_of(layout.logits.output, 0);
  return {logits, logits + spec.vocabulary()};
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error = std::hypot(error, actual[i] - expected[i]);
    length = std::hypot(length, expected[i]);
  }
  return error / length;
}

std::vector<ModelSpec> every_model() {
  std::vector<ModelSpec> models = {testing::record_toy_text(),
                                   testing::record_toy(),
                                   testing::record_toy<two_memories>(),
                                   model_of<head_norms>(),
                                   model_of<norm_after>(),
                                   model_of<up_before_gate>(),
                                   model_of<one_matrix_for_both>(),
                                   model_of<factors_read_twice>(),
                                   model_of<unlike_angles>(),
                                   model_of<stream_as_input>(),
                                   model_of<values_from_the_stream>(),
                                   model_of<stream_read_later>()};
  for (ModelSpec& spec : models) fuse(spec);
  return models;
}

// At most 16 roundings lie on the way, and independent errors add as their squares.
constexpr double kBound = 4 * unit_roundoff(DataType::bf16);

TEST(HalfLayout, ComputesWhatTheLayoutInFloatsDoes) {
  for (int index = 0; const ModelSpec& spec : every_model()) {
    for (const WeightFormat format : {WeightFormat::f16, WeightFormat::bf16}) {
      const double error = relative_error(logits_of(spec, true, format), logits_of(spec, false, format));
      EXPECT_TRUE(error > 0 && error < kBound) << "model " << index << ": " << error;
    }
    ++index;
  }
}

TEST(HalfLayout, AGatedMatmulMayOutgrowF16InAnyModel) {
  ModelSpec spec = testing::record_toy_text();
  fuse(spec);
  for (const WeightFormat format : {WeightFormat::f16, WeightFormat::bf16}) {
    EXPECT_LT(relative_error(logits_of(spec, true, format, 512), logits_of(spec, false, format, 512)), kBound);
  }
}

TEST(HalfLayout, NoSizeDependsOnTheTypeOfSixteenBits) {
  const std::unique_ptr<kernels::Sizing> cuda = kernels::make_cuda_sizing(1);
  for (const ModelSpec& spec : every_model()) {
    for (const Quantization quantization : {Quantization::none, Quantization::int8, Quantization::int4}) {
      const Capacity capacity{.requests = 4, .step_rows = 300, .context = 100, .quantization = quantization};
      const DeviceLayout f16 = lay_out_device(spec, capacity, *cuda, {64}, {64}, WeightFormat::f16);
      const DeviceLayout bf16 = lay_out_device(spec, capacity, *cuda, {64}, {64}, WeightFormat::bf16);
      EXPECT_EQ(f16.arena.bytes(), bf16.arena.bytes());
      EXPECT_EQ(f16.scratch.bytes(), bf16.scratch.bytes());
    }
  }
}

// The plan sizes the scratch, which the models share, before it knows the pool.
TEST(HalfLayout, TheScratchDoesNotGrowWithThePool) {
  const std::unique_ptr<kernels::Sizing> cuda = kernels::make_cuda_sizing(1);
  const ModelSpec spec = testing::record_toy_text();
  const Capacity capacity{.step_rows = 24, .context = 100};
  const KvBlocks pool{.data = {64}, .blocks = 200, .block_bytes = kMiB, .block_pages = 8};
  EXPECT_EQ(lay_out_device(spec, capacity, *cuda, {64}, {64}, WeightFormat::f16, pool).scratch.bytes(),
            lay_out_device(spec, capacity, *cuda).scratch.bytes());
}

TEST(HalfLayout, ALlamaLayerIsEightOpsOnAStreamInFloats) {
  const DeviceLayout layout = half_layout(testing::record_toy_text(), WeightFormat::bf16);
  EXPECT_EQ(layout.decoder.size(), 2 * 8 + 3);  // With the embedding, the angles and the last norm.
  const Rows stream = ops_in<kernels::Embed>(layout.decoder).front().output;
  EXPECT_EQ(stream.type, DataType::f32);
  for (const kernels::Linear& op : ops_in<kernels::Linear>(layout.decoder)) {
    EXPECT_EQ(op.input.type, DataType::bf16);
    EXPECT_EQ(op.output.type, op.residual.data ? DataType::f32 : DataType::bf16);
    if (op.residual.data) {
      EXPECT_TRUE(op.residual.data.value == stream.data.value && op.output.data.value == stream.data.value);
    }
  }
  EXPECT_EQ(layout.paged_layers.front().format, kernels::KvFormat::bf16);
  EXPECT_EQ(layout.logits.input.type, DataType::bf16);
  EXPECT_EQ(layout.logits.output.type, DataType::f32);
}

TEST(HalfLayout, GatesAndRotationsAreFusedHoweverAPluginWritesThem) {
  for (const ModelSpec& spec : {model_of<up_before_gate>(), model_of<one_matrix_for_both>(), model_of<norm_after>()}) {
    EXPECT_TRUE(ops_in<kernels::Activate>(half_layout(spec).decoder).empty());
  }
  const DeviceLayout layout = half_layout(model_of<head_norms>());
  EXPECT_TRUE(ops_in<kernels::Rotate>(layout.decoder).empty() && ops_in<kernels::Activate>(layout.decoder).empty());
}

TEST(HalfLayout, WhatIsNormalisedIntoTheStreamKeepsFloats) {
  const std::vector<kernels::Linear> ops = ops_in<kernels::Linear>(half_layout(model_of<norm_after>()).decoder);
  EXPECT_EQ(ops[0].output.type, DataType::bf16);
  EXPECT_EQ(ops[1].output.type, DataType::f32);
}

TEST(HalfLayout, QueriesKeysAndValuesHaveTheTypeOfTheCache) {
  for (const ModelSpec& spec : {model_of<values_from_the_stream>(), model_of<head_norms>()}) {
    const DeviceLayout layout = half_layout(spec);
    for (const kernels::StoreKv& op : ops_in<kernels::StoreKv>(layout.decoder)) {
      EXPECT_TRUE(op.keys.type == DataType::f16 && op.values.type == DataType::f16);
    }
    EXPECT_EQ(ops_in<kernels::Attention>(layout.decoder).front().queries.type, DataType::f16);
  }
}

TEST(HalfLayout, EncodedAudioKeepsFloatsAndIsConvertedOnce) {
  const DeviceLayout layout = half_layout(testing::record_toy<two_memories>());
  EXPECT_TRUE(layout.features.type == DataType::f32 && layout.audio_output.type == DataType::f32);
  const auto& copy = std::get<kernels::Activate>(layout.encoder.at(layout.remembering_start).op);
  EXPECT_EQ(copy.input.data.value, layout.audio_output.data.value);
  const std::vector<kernels::Linear> ops = ops_in<kernels::Linear>(layout.encoder);
  ASSERT_EQ(ops.size(), 3);
  EXPECT_TRUE(ops[1].input.type == DataType::f16 && ops[2].input.type == DataType::f16);
}

TEST(HalfLayout, SharesAreGatedAndSummedInFloats) {
  ModelSpec spec = testing::record_toy_text();
  shard(spec, 2);
  const DeviceLayout layout = half_layout(spec);
  EXPECT_EQ(std::ranges::count(ops_in<kernels::Linear>(layout.decoder), true, &kernels::Linear::is_gated), 2);
  const std::vector<kernels::SumShards> sums = ops_in<kernels::SumShards>(layout.decoder);
  EXPECT_EQ(sums.size(), 5);
  for (const kernels::SumShards& op : sums)
    EXPECT_TRUE(op.input.type == DataType::f32 && op.output.type == DataType::f32);
}

}  // namespace
}  // namespace plimsoll
