#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/checkpoint/checkpoint.hpp"
#include "core/memory/device_layout.hpp"
#include "core/memory/host_layout.hpp"
#include "core/runtime/cuda_graphs.hpp"
#include "core/runtime/encoder.hpp"
#include "core/runtime/offloaded_ops.hpp"
#include "core/runtime/step_tables.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

// Its results go to the places from `first` on, of which there are Capacity::sampled_rows. The lists may be padded.
struct SampleInput {
  int64_t first = 0;
  std::vector<int32_t>& rows;
  std::vector<kernels::SelectRule>& rules;  // One a row, or none.
  std::span<const kernels::LogitEdit> edits;
  std::span<const kernels::ScoreQuery> queries;  // One a row, or none.
};

// Owns a model's arena on a device, and runs its programs there. Once the steps are captured, nothing here
// allocates. Only the calls that give a result wait for the device.
class Executor {
 public:
  // Allocates the arena and loads the weights: random ones if there is no checkpoint. With no `scratch` that
  // it shares with other models, it allocates that too. With no `staging`, the weights stay zero.
  Executor(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device, const Checkpoint* checkpoint,
           std::span<float> staging, kernels::Address scratch = {}, const KvBlocks& pool = {});
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  void suppress(std::span<const int32_t> tokens);

  bool has_own_memory() { return device_.memory_use().has_value(); }
  // Before any request: see check_device.
  void check_kernels();
  void capture_graphs(const Capacity& capacity) { graphs_ = CudaGraphs(capacity, layout_, tables_, device_); }
  int64_t uncaptured_rows() const { return graphs_.uncaptured_rows(); }
  void stop_replaying() { graphs_ = {}; }

  void wait() { device_.download({}, layout_.workspace); }
  const DeviceLayout& layout() const { return layout_; }
  Encoder& encoder() { return encoder_; }

  // `op` is the instruction's, with the rows of this step.
  void run(const Instruction& instruction, const kernels::Op& op) {
    if (!instruction.on_host) return run(op);
    offloaded_->run(instruction, op, layout_.offloaded.rooms, tables_.block_table_entries());
  }

  void move_pages(std::span<const PageMove> moves);
  void copy_states(std::span<const StateCopy> copies);
  // The chunks of one request must be neighbours.
  void decode(std::span<const PageCopy> copies, std::span<const ChunkInput> chunks);

  // For the next `sample`, at a place in the table that its edits leave free.
  void upload_mask(int64_t first_word, std::span<const uint32_t> mask) {
    upload(layout_.select.masks + first_word * int64_t{sizeof(uint32_t)}, mask);
  }
  // Works on rows of the last `decode`. Only sampling may have run since.
  kernels::Fence sample(const SampleInput& input);
  // The first results. A `decode` may have been queued since the fence, and is not waited for.
  void read_samples(kernels::Fence fence, std::span<kernels::Selection> selections, std::span<kernels::Scores> scores);

  // `weights` is [rows][columns], for positions that were decoded with `keep_attention`.
  void read_attention(RequestId request, int32_t head, int32_t first_position, int32_t columns,
                      std::span<float> weights);

 private:
  void upload_constants();
  void replay(const CudaGraphs::Step& step, int64_t rows);
  void run_step(std::span<const ChunkInput> chunks);
  void run_tail(std::span<const Instruction> tail, int64_t first_row);
  void splice_images(const kernels::Rows& rows, int64_t first_column, std::span<const ChunkInput> chunks);
  void splice_audio(const kernels::Rows& rows, int64_t first_column, std::span<const ChunkInput> chunks);
  void keep_queries(const kernels::Rows& queries, int32_t layer, std::span<const ChunkInput> chunks);
  kernels::Rows kept_queries(size_t head, RequestId request, int64_t first_position, int64_t count) const;
  void run(const kernels::Op& op) { device_.run(op, layout_.workspace); }

  template <class Values>
  void upload(kernels::Address to, const Values& values) {
    device_.upload(to, std::as_bytes(std::span(values)));
  }

  const ModelSpec& spec_;
  kernels::Device& device_;
  std::unique_ptr<OffloadedOps> offloaded_;  // Null if the device runs every op.
  DeviceLayout layout_;
  std::span<float> staging_;
  StepTables tables_;
  Encoder encoder_;
  CudaGraphs graphs_;
};

}  // namespace plimsoll
