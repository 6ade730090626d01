#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "core/memory/weight_formats.hpp"
#include "core/runtime/executor.hpp"
#include "core/runtime/image_patches.hpp"
#include "core/runtime/random.hpp"
#include "tests/support/host_group.hpp"

namespace plimsoll::testing {

// Runs made-up inputs through a model, on as many CPU devices as it has shards.
class GroupRun {
 public:
  GroupRun(const ModelSpec& spec, const Checkpoint* checkpoint, Quantization quantization = Quantization::none)
      : spec_(spec),
        capacity_{.step_rows = kRows,
                  .context = kRows,
                  .alignment = !spec.alignment_heads.empty(),
                  .quantization = quantization,
                  .item_tokens = spec.takes(InputKind::image) ? kItemSide * kItemSide : 0},
        device_(make_host_group(static_cast<int>(spec.shards),
                                [this](int member, const kernels::Op& op) { keep_logits(member, op); })),
        staging_(loading_floats(spec)),
        executor_(spec, capacity_, *device_, checkpoint, staging_) {}

  // An image's embeddings, if the model sees.
  std::vector<float> encode_image() {
    if (!spec_.takes(InputKind::image)) return {};
    const int64_t tokens = capacity_.item_tokens;
    const int64_t patches = tokens * spec_.image.token_patches();
    std::vector<int32_t> token_at(tokens), places(tokens), positions(patches), slots(patches);
    std::vector<GridPosition> grid(patches);
    std::vector<kernels::AttentionSpan> windows(tokens);
    executor_.encoder().upload_patches(0, noise(tokens * spec_.image.token_floats()));
    executor_.encoder().encode_items(
        order_item(spec_.image, kItemSide, kItemSide, {token_at, places, positions, grid, slots, windows}), 1);
    std::vector<float> embeddings(tokens * spec_.encoder.values[spec_.encoder.output].width);
    executor_.encoder().download_embeddings(0, std::as_writable_bytes(std::span(embeddings)));
    return embeddings;
  }

  // The logits of the end of a prompt and of one more token. The last member's are kept, as `download` reads the first.
  std::vector<float> predict() {
    if (spec_.takes(InputKind::audio)) encode_audio();
    std::array<int32_t, kRows> tokens{};
    for (int32_t i = 0; i < kRows; ++i) tokens[i] = static_cast<int32_t>((spec_.vocabulary() - 1) * i / (kRows - 1));
    step(std::span(tokens).first(kRows - 1), 0);
    step(std::span(tokens).last(1), kRows - 1);
    return logits_;
  }

  // What the first alignment head attended to in `predict`, if there is one.
  std::vector<float> align() {
    if (!capacity_.alignment) return {};
    std::vector<float> weights(kRows * spec_.memory_tokens);
    executor_.read_attention(0, 0, 0, static_cast<int32_t>(spec_.memory_tokens), weights);
    return weights;
  }

 private:
  static constexpr int32_t kRows = 40;
  static constexpr int32_t kItemSide = 4;

  std::vector<float> noise(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = random_.centred(1);
    return values;
  }

  // By way of the host, as for a window that the media cache holds.
  void encode_audio() {
    Encoder& encoder = executor_.encoder();
    encoder.upload_features(0, noise(int64_t{spec_.window.frames} * spec_.window.bins), spec_.window_samples());
    encoder.encode_audio(1);
    std::vector<std::byte> encoded(encoder.output_bytes());
    encoder.read_output(0, 0, encoded);
    encoder.write_output(0, 0, encoded);
    encoder.remember(std::array<RequestId, 1>{});
  }

  void step(std::span<const int32_t> tokens, int32_t first_position) {
    const auto rows = static_cast<int32_t>(tokens.size());
    const std::array<PageId, 2> pages{1, 0};
    const ChunkInput input{.chunk = {.first_position = first_position, .rows = rows},
                           .tokens = tokens,
                           .pages = pages,
                           .keep_attention = capacity_.alignment > 0,
                           .unread_rows = std::max(rows - 2, 0)};
    executor_.decode({}, {&input, 1});
    std::vector read_rows{rows - 1, rows - 2};
    read_rows.resize(std::min(rows, 2));
    std::vector<kernels::SelectRule> rules(read_rows.size());
    std::vector<kernels::Selection> selections(read_rows.size());
    executor_.read_samples(executor_.sample({.rows = read_rows, .rules = rules}), selections, {});
  }

  void keep_logits(int member, const kernels::Op& op) {
    const auto* select = std::get_if<kernels::Select>(&op);
    if (select == nullptr || member != spec_.shards - 1) return;
    for (int64_t row = 0; row < select->logits.count; ++row) {
      std::copy_n(row_of(select->logits, row), select->logits.width, std::back_inserter(logits_));
    }
  }

  const ModelSpec& spec_;
  Capacity capacity_;
  std::vector<float> logits_;
  std::unique_ptr<kernels::Device> device_;
  std::vector<float> staging_;
  Executor executor_;
  Random random_;
};

}  // namespace plimsoll::testing
