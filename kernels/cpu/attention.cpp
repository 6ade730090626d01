// A query's tokens are cut into segments at fixed positions. Each segment is summed from nothing, and they are merged
// in order. So a long context can be shared among threads when there are few queries, and the bits stay the same.
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/integer_attention.hpp"

namespace plimsoll::kernels::cpu {
namespace {

constexpr int64_t kSegmentTokens = 4 * kAttentionBlockTokens;

// Tokens without a causal mask are an encoder's, and are few enough to be one segment.
int64_t segment_tokens(const Attention& op) { return op.causal ? kSegmentTokens : std::numeric_limits<int32_t>::max(); }

Interval segments_of(const Batch& batch) { return batch.tokens_seen().touched(segment_tokens(batch.op)); }

Interval tokens_in(const Batch& batch, int64_t segment) {
  const Interval seen = batch.tokens_seen();
  const int64_t length = segment_tokens(batch.op);
  return {std::max(seen.begin, segment * length), std::min(seen.end, (segment + 1) * length)};
}

// The batches of an op, by KV head and then by span.
class Batches {
 public:
  explicit Batches(const Attention& op) : op_(op) {
    for (const AttentionSpan& span : std::span(pointer_to<AttentionSpan>(op.spans), op.span_count)) {
      per_head_ += batches_in(span);
    }
  }

  int64_t size() const { return op_.cache.heads * per_head_; }

  Batch operator[](int64_t number) const {
    const auto* span = pointer_to<AttentionSpan>(op_.spans);
    int64_t index = number % per_head_;
    for (; index >= batches_in(*span); ++span) index -= batches_in(*span);
    const int64_t first_query = index * kBatchQueries;
    return {op_, *span, number / per_head_, first_query, std::min(kBatchQueries, queries_in(*span) - first_query)};
  }

  Batch after(int64_t number) const { return (*this)[(number + 1) % size()]; }

  int64_t most_segments() const {
    int64_t most = 0;
    for (int64_t i = 0; i < per_head_; ++i) most = std::max(most, segments_of((*this)[i]).size());
    return most;
  }

 private:
  int64_t queries_in(const AttentionSpan& span) const { return span.rows * heads_per_kv_head(op_); }
  int64_t batches_in(const AttentionSpan& span) const { return divide_up(queries_in(span), kBatchQueries); }

  const Attention& op_;
  int64_t per_head_ = 0;
};

// One query's output, which holds the sums of its segments until `finish`.
class Merger {
 public:
  Merger(const Batch& batch, int64_t query, PartialSoftmax& merged)
      : output_(batch.place_in(batch.op.output, query)),
        width_(batch.op.cache.head_width),
        sink_(batch.op.sinks ? pointer_to<float>(batch.op.sinks) + batch.head(query) : nullptr),
        merged_(merged) {}

  void add(const PartialSoftmax& part, const float* sums) const {
    if (part.total == 0) return;
    if (merged_.total == 0) {
      merged_ = part;
      std::copy_n(sums, width_, output_);
      return;
    }
    const float peak = std::max(merged_.peak, part.peak);
    const float old_factor = std::exp2(merged_.peak - peak);
    const float new_factor = std::exp2(part.peak - peak);
    merged_ = {peak, merged_.total * old_factor + part.total * new_factor};
    std::transform(output_, output_ + width_, sums, output_,
                   [=](float old, float added) { return old * old_factor + added * new_factor; });
  }

  void finish() const {
    if (merged_.total == 0) return std::fill(output_, output_ + width_, 0.0F);
    const float sunk = sink_ != nullptr ? std::exp2(*sink_ * std::numbers::log2e_v<float> - merged_.peak) : 0;
    const float factor = 1 / (merged_.total + sunk);
    std::transform(output_, output_ + width_, output_, [=](float sum) { return sum * factor; });
  }

 private:
  float* output_;
  int64_t width_;
  const float* sink_;
  PartialSoftmax& merged_;
};

// Where the results of segments wait to be merged, each in a slot. There is no more of it for a longer context.
struct Staging {
  Staging(const Attention& op, int threads, Carver carver)
      : slots(op.causal && threads > 1 ? threads * kBatchQueries : 0),
        merged(carver.take<PartialSoftmax>(slots)),
        parts(carver.take<PartialSoftmax>(slots)),
        sums(carver.take<float>(slots * op.cache.head_width)),
        bytes(carver.used_bytes()) {}

  int64_t slots;
  PartialSoftmax* merged;  // By query.
  PartialSoftmax* parts;
  float* sums;
  int64_t bytes;
};

// `Method` is BatchAttention or IntegerAttention.
template <typename Method>
class AttentionJob {
 public:
  AttentionJob(const Context& context, const Attention& op)
      : context_(context), op_(op), batches_(op), staging_(op, context.pool.threads(), Carver(context.workspace)) {}

  void run() const {
    const int64_t room = staging_.slots / std::max<int64_t>(1, op_.queries.count * op_.heads);
    const int64_t segments = room > 1 ? batches_.most_segments() : 1;
    if (segments <= 1) return run_whole_batches();
    for (int64_t first = 0; first < segments; first += room) {
      const Interval round = {first, std::min(segments, first + room)};
      stage(round);
      merge(round, round.end == segments);
    }
  }

 private:
  template <typename Body>
  void for_each_task(int64_t tasks, const Body& body) const {
    std::byte* const scratches = context_.workspace + staging_.bytes;
    const int64_t worker_bytes = BatchScratch(op_, Carver()).bytes;
    context_.pool.run(tasks, [&](ThreadPool::Worker& worker) {
      const BatchScratch scratch(op_, Carver(scratches + worker.index() * worker_bytes));
      while (const auto task = worker.next_task()) body(*task, scratch);
    });
  }

  void run_whole_batches() const {
    for_each_task(batches_.size(), [&](int64_t task, const BatchScratch& scratch) {
      const Batch batch = batches_[task];
      Method attention(context_, scratch, batch, batches_.after(task));
      std::array<PartialSoftmax, kBatchQueries> merged;
      std::array<float, kMaxHeadWidth> sums;
      const Interval segments = segments_of(batch);
      for (int64_t segment = segments.begin; segment < segments.end; ++segment) {
        attention.attend(tokens_in(batch, segment));
        for (int64_t query = 0; query < batch.queries; ++query) {
          Merger(batch, query, merged[query]).add(attention.result(query, sums.data()), sums.data());
        }
      }
      for (int64_t query = 0; query < batch.queries; ++query) Merger(batch, query, merged[query]).finish();
    });
  }

  int64_t number_of(const Batch& batch, int64_t query) const {
    return batch.row(query) * op_.heads + batch.head(query);
  }
  float* staged_sums(int64_t slot) const { return staging_.sums + slot * op_.cache.head_width; }

  // A round's segments are counted from each batch's first. Those past its last come out empty.
  void stage(Interval round) const {
    for_each_task(batches_.size() * round.size(), [&](int64_t task, const BatchScratch& scratch) {
      const Batch batch = batches_[task / round.size()];
      const int64_t index = task % round.size();
      Method attention(context_, scratch, batch, batches_.after(task / round.size()));
      attention.attend(tokens_in(batch, segments_of(batch).begin + round.begin + index));
      for (int64_t query = 0; query < batch.queries; ++query) {
        const int64_t slot = number_of(batch, query) * round.size() + index;
        staging_.parts[slot] = attention.result(query, staged_sums(slot));
      }
    });
  }

  void merge(Interval round, bool is_last) const {
    context_.pool.for_each_range(batches_.size(), 1, [&](int64_t task, int64_t /*end*/) {
      const Batch batch = batches_[task];
      for (int64_t query = 0; query < batch.queries; ++query) {
        const int64_t number = number_of(batch, query);
        if (round.begin == 0) staging_.merged[number] = {};
        const Merger merger(batch, query, staging_.merged[number]);
        for (int64_t slot = number * round.size(); slot < (number + 1) * round.size(); ++slot) {
          merger.add(staging_.parts[slot], staged_sums(slot));
        }
        if (is_last) merger.finish();
      }
    });
  }

  const Context& context_;
  const Attention& op_;
  Batches batches_;
  Staging staging_;
};

}  // namespace

int64_t workspace_bytes(const Attention& op, int threads) {
  return Staging(op, threads, Carver()).bytes + threads * BatchScratch(op, Carver()).bytes;
}

void run(const Context& context, const Attention& op) {
  if (PackedCache(op.cache).has_integers()) return AttentionJob<IntegerAttention>(context, op).run();
  AttentionJob<BatchAttention>(context, op).run();
}

}  // namespace plimsoll::kernels::cpu
