#include "kernels/cuda/cudnn/sdpa.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "kernels/cuda/attention/cache.hpp"
#include "kernels/cuda/cudnn/batch.hpp"
#include "kernels/cuda/status.hpp"

namespace plimsoll::kernels::cuda {
namespace {

// cuDNN starts blocks for the empty sequences of a batch too, so there is a plan for each factor of 4.
constexpr int64_t kBatchRatio = 4;
// They bound what cuDNN takes of the plan's allowances for library kernels, on the GPU and on the host.
constexpr int64_t kMostGpuBytes = int64_t{48} << 20;
constexpr int kMostBuilds = 32;
constexpr int64_t kMostElements = std::numeric_limits<int32_t>::max();

// To the end of the last page, with whatever lies between the pages.
int64_t extent_bytes(const KvCache& cache) {
  return cache.offset_of(cache.pages - 1, page_bytes(cache)) + page_bytes(cache);
}
int64_t sdpa_block_bytes(const KvCache& cache) { return page_bytes(cache) / kBlocksPerPage; }

SdpaLayer layer_of(const Attention& op) {
  return {.type = op.queries.type,
          .heads = op.heads,
          .kv_heads = op.cache.heads,
          .head_width = op.cache.head_width,
          .query_stride = op.queries.stride,
          .output_stride = op.output.stride,
          .blocks = extent_bytes(op.cache) / sdpa_block_bytes(op.cache) - 1,
          .scale = op.scale,
          .causal = op.causal,
          .sliding_window = op.causal && op.sliding_window <= kMostElements ? op.sliding_window : 0};
}

// cuDNN reads 16 bytes at a time. Its offsets are i32, and its documentation does not say that its indices are wider.
bool is_readable(const Attention& op) {
  const auto suits = [&](const Rows& rows) {
    return rows.type == type_of(op.cache.format) && rows.data.value % kUnitBytes == 0 &&
           rows.stride * element_bytes(rows.type) % kUnitBytes == 0 &&
           std::max(rows.count, kMaxSdpaBatch * kSdpaRows) * rows.stride <= kMostElements;
  };
  return suits(op.queries) && suits(op.output) && op.cache.page_stride % page_bytes(op.cache) == 0 &&
         op.cache.block_stride % page_bytes(op.cache) == 0 &&
         extent_bytes(op.cache) / element_bytes(op.queries.type) <= kMostElements;
}

int64_t free_bytes(const Context& context) {
  check(cudaStreamSynchronize(context.stream), "the GPU's work");
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<int64_t>(free);
}

}  // namespace

// The largest batch comes first: any one plan can serve every step, and that one in the fewest calls.
void Sdpa::prepare(const Context& context, const Attention& op) {
  if (context.compute_capability < kLeastSdpaCapability || !suits_sdpa(op) || !is_readable(op)) return;
  if (cudnnGetVersion() < kLeastCudnnForSdpa) return;
  SdpaShape shape = {layer_of(op), std::min(sdpa_sequences(op), kMaxSdpaBatch), kSdpaRows, sdpa_table_length(op)};
  const int64_t most_batch = shape.batch;
  add(context, op, shape);
  // A layer whose spans are all short would not repay the time that more plans take.
  if (op.bounds.rows < kSdpaRows) return;
  for (shape.batch = kMaxSdpaBatch / kBatchRatio; shape.batch > 0; shape.batch /= kBatchRatio) {
    if (2 * shape.batch <= most_batch) add(context, op, shape);
  }
}

void Sdpa::add(const Context& context, const Attention& op, const SdpaShape& shape) {
  const auto is_same = [&](const Entry& entry) { return entry.shape == shape && entry.workspace == context.workspace; };
  if (std::ranges::any_of(entries_, is_same)) return;
  const auto known = std::ranges::find(entries_, shape, &Entry::shape);
  entries_.push_back({shape, context.workspace, known != entries_.end() ? known->plan : build(context, op, shape)});
}

std::shared_ptr<const SdpaPlan> Sdpa::build(const Context& context, const Attention& op, const SdpaShape& shape) {
  if (taken_bytes_ > kMostGpuBytes || builds_ == kMostBuilds) return nullptr;
  ++builds_;
  const int64_t free_before_bytes = free_bytes(context);
  std::shared_ptr<const SdpaPlan> plan;
  if (handle_.get() != nullptr || cudnnCreate(handle_.out()) == CUDNN_STATUS_SUCCESS) {
    const cudnnStatus_t status = cudnnSetStream(handle_.get(), context.stream);
    if (status != CUDNN_STATUS_SUCCESS) fail("cudnnSetStream", cudnnGetErrorString(status));
    auto planned = plan_sdpa(shape, {context.compute_capability, kSdpaWorkspaceBytes, handle_.get(), {}});
    if (auto* made = std::get_if<std::unique_ptr<SdpaPlan>>(&planned)) plan = std::move(*made);
  }
  if (plan) {
    // The driver loads a kernel when it first runs. With no spans, every sequence is empty.
    Attention empty = op;
    empty.span_count = 0;
    plan->run(handle_.get(), describe_batch(context, empty, shape, {}));
  }
  taken_bytes_ += free_before_bytes - free_bytes(context);
  return taken_bytes_ <= kMostGpuBytes ? plan : nullptr;
}

bool Sdpa::run(const Context& context, const Attention& op, int least_rows) const {
  if (entries_.empty() || !suits_sdpa(op) || !is_readable(op)) return false;
  const SdpaLayer layer = layer_of(op);
  const int64_t sequences = sdpa_sequences(op);
  const auto calls_and_batch = [&](const Entry* entry) {
    return std::pair(divide_up(sequences, entry->shape.batch), entry->shape.batch);
  };
  const Entry* best = nullptr;
  for (const Entry& entry : entries_) {
    const bool serves = entry.plan && entry.workspace == context.workspace && entry.shape.layer == layer &&
                        entry.shape.table_length >= sdpa_table_length(op);
    if (serves && (best == nullptr || calls_and_batch(&entry) < calls_and_batch(best))) best = &entry;
  }
  if (best == nullptr) return false;
  for (int64_t first = 0; first < sequences; first += best->shape.batch) {
    best->plan->run(handle_.get(), describe_batch(context, op, best->shape, {least_rows, static_cast<int>(first)}));
  }
  return true;
}

}  // namespace plimsoll::kernels::cuda
