#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/host_access.hpp"
#include "kernels/number_formats.hpp"
#include "kernels/reference/operations.hpp"

namespace plimsoll::kernels::reference {
namespace {

// One key, or one value, of one head.
class Entry {
 public:
  enum Kind { key, value };

  Entry(const KvCache& cache, int64_t slot, Kind kind, int64_t head)
      : cache_(cache),
        data_(cache.data + cache.offset_of(slot / kPageTokens, kPageTokens * 2 * cache.heads * bytes(cache)) +
              ((slot % kPageTokens * 2 + kind) * cache.heads + head) * bytes(cache)) {}

  static int64_t bytes(const KvCache& cache) {
    return cache.format == KvFormat::int8 ? kScaleBytes + cache.head_width : 2 * cache.head_width;
  }

  double operator[](int64_t column) const {
    if (cache_.format == KvFormat::f16) return from_f16(pointer_to<uint16_t>(data_)[column]);
    if (cache_.format == KvFormat::bf16) return from_bf16(pointer_to<uint16_t>(data_)[column]);
    return double{scale()} * codes()[column];
  }

  void store(const float* row) const {
    std::vector<float> values(row, row + cache_.head_width);
    if (cache_.format == KvFormat::bf16) {
      std::transform(values.begin(), values.end(), pointer_to<uint16_t>(data_), to_bf16);
      return;
    }
    for (float& each : values) each = std::clamp(each, -kLargestF16, kLargestF16);
    if (cache_.format == KvFormat::f16) {
      std::transform(values.begin(), values.end(), pointer_to<uint16_t>(data_), to_f16);
      return;
    }
    scale() = int8_scale(values.data(), cache_.head_width);
    for (int64_t i = 0; i < cache_.head_width; ++i) codes()[i] = to_int8(values[i], 1 / scale());
  }

 private:
  static constexpr int64_t kScaleBytes = sizeof(float);

  float& scale() const { return *pointer_to<float>(data_); }
  int8_t* codes() const { return pointer_to<int8_t>(data_ + kScaleBytes); }

  const KvCache& cache_;
  Address data_;
};

int64_t page_bytes(const KvCache& cache) { return kPageTokens * 2 * cache.heads * Entry::bytes(cache); }

constexpr double kNoSink = -std::numeric_limits<double>::infinity();

std::vector<double> softmax_of_scores(const float* query, float scale, const KvCache& cache, int64_t head,
                                      const std::vector<int64_t>& slots, double soft_cap = 0, double sink = kNoSink) {
  std::vector<double> weights;
  double peak = sink;
  for (const int64_t slot : slots) {
    const Entry key(cache, slot, Entry::key, head);
    double sum = 0;
    for (int64_t i = 0; i < cache.head_width; ++i) sum += query[i] * key[i];
    weights.push_back(soft_cap > 0 ? soft_cap * std::tanh(sum * scale / soft_cap) : sum * scale);
    peak = std::max(peak, weights.back());
  }
  for (double& weight : weights) weight = std::exp(weight - peak);
  const double total = std::accumulate(weights.begin(), weights.end(), std::exp(sink - peak));
  for (double& weight : weights) weight /= total;
  return weights;
}

void attend(const Attention& op, int64_t row, const std::vector<int64_t>& slots) {
  const int64_t width = op.cache.head_width;
  const std::vector<float> queries = read_row(op.queries, row);
  for (int64_t head = 0; head < op.heads; ++head) {
    const int64_t kv_head = head / (op.heads / op.cache.heads);
    const double sink = op.sinks ? pointer_to<float>(op.sinks)[head] : kNoSink;
    const std::vector<double> weights =
        softmax_of_scores(&queries[head * width], op.scale, op.cache, kv_head, slots, op.soft_cap, sink);
    std::vector<double> sums(width);
    for (size_t t = 0; t < slots.size(); ++t) {
      const Entry value(op.cache, slots[t], Entry::value, kv_head);
      for (int64_t i = 0; i < width; ++i) sums[i] += weights[t] * value[i];
    }
    for (int64_t i = 0; i < width; ++i) set_element(op.output, row, head * width + i, sums[i]);
  }
}

}  // namespace

int64_t cache_bytes(const KvCache& cache) { return cache.pages * page_bytes(cache); }

void run(const StoreKv& op) {
  for (int64_t row = 0; row < op.keys.count; ++row) {
    const int32_t slot = pointer_to<int32_t>(op.slots)[row];
    const std::vector<float> keys = read_turned_row(op.keys, row, op.angles, op.cache.head_width);
    const std::vector<float> values = read_row(op.values, row);
    for (int64_t head = 0; slot >= 0 && head < op.cache.heads; ++head) {
      Entry(op.cache, slot, Entry::key, head).store(&keys[head * op.cache.head_width]);
      Entry(op.cache, slot, Entry::value, head).store(&values[head * op.cache.head_width]);
    }
  }
  if (op.queries.data) run(Rotate{op.queries, op.angles, op.cache.head_width, op.rotated_queries});
}

void run(const CopyPage& op) {
  if (op.from == op.to) return;
  auto* pages = pointer_to<std::byte>(op.cache.data);
  const int64_t bytes = page_bytes(op.cache);
  std::copy_n(pages + op.cache.offset_of(op.from, bytes), bytes, pages + op.cache.offset_of(op.to, bytes));
}

void run(const Attention& op) {
  for (const AttentionSpan& span : std::span(pointer_to<AttentionSpan>(op.spans), op.span_count)) {
    const int32_t* pages = pointer_to<int32_t>(op.block_table) + span.first_page;
    for (int64_t i = 0; i < span.rows; ++i) {
      const int64_t end = op.causal ? span.tokens - span.rows + i + 1 : span.tokens;
      const int64_t begin = op.causal && op.sliding_window > 0 ? std::max<int64_t>(0, end - op.sliding_window) : 0;
      const int64_t reach = op.causal && op.row_ends ? pointer_to<int32_t>(op.row_ends)[span.first_row + i] : end;
      std::vector<int64_t> slots;
      for (int64_t t = begin; t < reach; ++t) slots.push_back(pages[t / kPageTokens] * kPageTokens + t % kPageTokens);
      attend(op, span.first_row + i, slots);
    }
  }
}

void run(const AttentionWeights& op) {
  std::vector<int64_t> slots(op.output.width);
  std::iota(slots.begin(), slots.end(), op.first_page * kPageTokens);
  for (int64_t row = 0; row < op.output.count; ++row) {
    const std::vector<double> weights =
        softmax_of_scores(read_row(op.queries, row).data(), op.scale, op.cache, op.head, slots);
    std::copy(weights.begin(), weights.end(), row_of(op.output, row));
  }
}

}  // namespace plimsoll::kernels::reference
