#pragma once

#include <cstdint>
#include <span>

#include "core/checkpoint/checkpoint.hpp"
#include "core/memory/device_layout.hpp"
#include "core/memory/host_layout.hpp"
#include "core/runtime/recorded_steps.hpp"
#include "core/runtime/step_tables.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

// Owns a model's arena on a device, and runs its programs there. Once the steps are recorded, nothing here
// allocates. Only the calls that give a result wait for the device.
class Executor {
 public:
  // Allocates the arena and loads the weights: random ones if there is no checkpoint. With no `scratch` that
  // it shares with other models, it allocates that too.
  Executor(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device, const Checkpoint* checkpoint,
           std::span<float> staging, kernels::Address scratch = {});
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  void suppress(std::span<const int32_t> tokens);

  bool has_own_memory() { return device_.memory_use().has_value(); }
  void record_steps(const Capacity& capacity) { recorded_ = RecordedSteps(capacity, layout_, tables_, device_); }
  int64_t unrecorded_rows() const { return recorded_.unrecorded_rows(); }
  void stop_replaying() { recorded_ = {}; }

  // Audio is encoded in two halves. Between them, nothing else runs, and what was heard may be read; or it may be
  // written, in place of the first half.
  void hear(std::span<const float> features);
  void remember(RequestId request);
  int64_t heard_bytes() const { return layout_.heard.count * layout_.heard.width * int64_t{sizeof(float)}; }
  void read_heard(int64_t offset, std::span<std::byte> to) { device_.download(to, layout_.heard.data + offset); }
  void write_heard(int64_t offset, std::span<const std::byte> from) { upload(layout_.heard.data + offset, from); }

  // An image encoder: first the patches, a whole number of tokens at a time; then the item; then its output.
  void upload_patches(int64_t first_token, std::span<const float> patches);
  void encode_item(const ItemTables& tables);
  void download_embeddings(int64_t first_place, std::span<std::byte> rows);

  // The chunks of one request must be neighbours.
  void decode(std::span<const PageCopy> copies, std::span<const ChunkInput> chunks);

  // Computes the logits of at most a tile of the rows of the last `decode`. Only logits may be worked on in between.
  size_t tile_rows() const { return layout_.logits.output.count; }
  void compute_logits(std::span<const int32_t> rows);
  // Each takes and gives one entry for every row of those logits.
  void select(std::span<const kernels::SelectRule> rules, std::span<const kernels::LogitEdit> edits,
              std::span<kernels::Selection> selections);
  void score(std::span<const kernels::ScoreQuery> queries, std::span<kernels::Scores> scores);

  // `weights` is [rows][columns], for positions that were decoded with `keep_attention`.
  void read_attention(RequestId request, int32_t head, int32_t first_position, int32_t columns,
                      std::span<float> weights);

 private:
  void upload_constants();
  void run_step(std::span<const ChunkInput> chunks);
  void run_tail(std::span<const Instruction> tail, int64_t first_row);
  void splice_images(const kernels::Rows& rows, std::span<const ChunkInput> chunks);
  void keep_queries(const kernels::Rows& queries, int32_t layer, std::span<const ChunkInput> chunks);
  kernels::Rows kept_queries(size_t head, RequestId request, int64_t first_position, int64_t count) const;
  void run(const kernels::Op& op) { device_.run(op, layout_.workspace); }

  template <class Values>
  void upload(kernels::Address to, const Values& values) {
    device_.upload(to, std::as_bytes(std::span(values)));
  }

  const ModelSpec& spec_;
  kernels::Device& device_;
  DeviceLayout layout_;
  std::span<float> staging_;
  StepTables tables_;
  RecordedSteps recorded_;
};

}  // namespace plimsoll
