// Decides what runs in each step. It knows only integers (no clock, threads or tensors), so a seed can replay it.
//
// Clients are served by start-time fair queueing. A client's first sequence starts at the present virtual time, and
// each further prompt or choice one unit later. So single requests begin in their order of arrival, whatever their
// size, and pass most of a batch; and as virtual time only rises, none is passed for ever.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/schedule/block_tables.hpp"
#include "core/schedule/rank_queue.hpp"
#include "core/schedule/scheduler_limits.hpp"
#include "core/schedule/slices.hpp"
#include "core/support/request_limits.hpp"

namespace plimsoll {

// Both are slot numbers, and are used again once they are given back.
using RequestId = int32_t;
using SequenceId = int32_t;

// What a request's place in the queue depends on.
struct RequestShape {
  bool forks_choices = false;    // Each fork queues after the last. Otherwise they are beams, and stay neighbours.
  bool continues_batch = false;  // It has the same client as the request admitted before it.
};

// Consecutive tokens of one sequence, which are consecutive rows of the step.
struct Chunk {
  RequestId request = 0;
  SequenceId sequence = 0;
  int32_t first_position = 0;
  int32_t rows = 0;
  int32_t draft_rows = 0;  // So many of the last are for guesses at tokens that the sequence does not have yet.
};

// One request's turn at the encoder; or the decoder on some chunks, after the copies; or, with neither, nothing to do.
struct Step {
  bool is_empty() const { return !encode && chunks.empty(); }

  std::optional<RequestId> encode;
  std::vector<PageCopy> copies;         // To be made in this order.
  std::vector<StateCopy> state_copies;  // The same.
  std::vector<Chunk> chunks;
  int32_t prefill_rows = 0;  // Of sequences that had more than one row to go.
  int32_t draft_rows = 0;
};

// After construction, nothing here allocates.
class Scheduler final : PagePool::Owner {
 public:
  // Copies each page whole, after all the work of the steps so far.
  using MovePages = std::function<void(std::span<const PageMove>)>;

  // All that it takes of the heap; in a pool of so many blocks, if it is in one.
  static int64_t memory_bytes(const SchedulerLimits& limits, int64_t blocks = 0, int64_t block_pages = 0);

  // In a pool, `limits.pages` are its floor. Between its steps, another member may then have its pages moved and its
  // sequences preempted.
  explicit Scheduler(const SchedulerLimits& limits, const PoolTerms& terms = {}, MovePages move_pages = {});

  bool has_room(int32_t sequences) const;
  // A request that will have at most `sequences` at a time. One sequence always fits, so it can always finish.
  // It shares cached pages only with requests of the same scope.
  RequestId admit(int32_t sequences, uint64_t cache_scope = 0, RequestShape shape = {});
  uint64_t cache_scope(RequestId request) const { return requests_[request].cache_scope; }
  // Ends a request in any state, and gives back all that it holds.
  void finish(RequestId request);

  void queue_encode(RequestId request);
  // Another request whose turn at the encoder has come, to join the one of the step in hand.
  std::optional<RequestId> take_encoder_turn();

  // A paused request gets no rows, and is the first to be preempted.
  void set_paused(RequestId request, bool paused);

  // `tokens` has the sequence's tokens, now and as it grows, for as long as it lives. Without them it is not cached.
  SequenceId start(RequestId request, int32_t prompt_tokens, const int32_t* tokens = nullptr);
  // At most this many leading tokens may come from the prefix cache. The last token never does.
  void limit_reuse(SequenceId sequence, int32_t tokens);
  // The sequence has one more token. It need not be in `tokens` until the step that has its row is over.
  void append(SequenceId sequence);
  // A copy that shares its parent's pages until one of the two writes. If no more sequences can run, it waits, as if it
  // had been preempted.
  SequenceId fork(SequenceId parent, const int32_t* tokens = nullptr);
  void release(SequenceId sequence);

  // The rows of the step count as computed from here on, and other sequences may come to read them: run it before any
  // of its sequences is forked or released. A preempted sequence is computed again, but its last row is in one chunk
  // only, for each length that it has. With a limit of 0, a step that would be empty has the least prefill instead.
  const Step& next_step(int32_t max_prefill_rows = kAllRows);
  // The same, but never a turn at the encoder.
  const Step& next_decoder_step(int32_t max_prefill_rows);

  // Lengthens a chunk of the step in hand that has its sequence's last row, and returns by how many rows. The caller
  // keeps the step within its limit. It takes only free pages, so it preempts none of its own.
  int32_t add_draft_rows(size_t chunk, int32_t rows);
  // Once the step has run, and before the sequence is scheduled, forked or appended to: it has the tokens of the first
  // so many of those rows. The rest leave no trace.
  void accept_draft_rows(SequenceId sequence, int32_t rows);

  // For a chunk of the step in hand: whether its sequence has not been released since, and whether it has its last row.
  bool is_open(const Chunk& chunk) const { return sequences_[chunk.sequence].request == chunk.request; }
  bool is_at_end(const Chunk& chunk) const {
    return chunk.first_position + chunk.rows - chunk.draft_rows == sequences_[chunk.sequence].length;
  }

  // Whether a running sequence is past the short context.
  bool is_long(SequenceId sequence) const { return sequences_[sequence].is_long; }

  // Of the full groups, as [place][group], and of the sliding ones. None while it waits.
  std::span<const PageId> pages(SequenceId sequence) const;
  SlidingPages sliding_pages(SequenceId sequence) const;
  // Where a chunk of the step in hand reads and writes its state. One at position 0 starts from zeros.
  SlotId state_slot(const Chunk& chunk) const {
    return has_states() ? tables_.state_slot(sequences_[chunk.sequence].table) : 0;
  }
  // Those that only the prefix cache has count as free.
  int32_t free_pages() const { return page_pool().free_pages(); }
  const PagePool& page_pool() const { return tables_.pool(); }
  int64_t preemptions() const { return preemptions_; }
  // Whether any running sequence is waiting for a step.
  bool has_rows_to_run() const;
  bool idle() const { return reserved_sequences_ == 0; }

 private:
  static constexpr int32_t kNone = -1;

  struct Request {
    int64_t client = 0;  // They count up.
    int64_t tag = 0;     // Of its prompt.
    uint64_t cache_scope = 0;
    uint32_t encoded_round = 0;  // The low bits of the round of its last turn at the encoder.
    SequenceId first_sequence = kNone;
    uint8_t reserved_sequences = 0;  // 0 while the slot is free.
    uint8_t open_sequences = 0;
    uint8_t choices = 0;  // So far. 0 for beams.
    bool is_paused = false;
  };

  struct Sequence {
    // Its tag, which is twice its start, and odd unless it is its client's first; then its client and its id.
    Rank rank;
    const int32_t* tokens = nullptr;
    RequestId request = 0;
    SequenceId next_sibling = kNone;
    TableId table = kNone;  // It runs if it has one.
    int32_t length = 0;
    int32_t reuse_limit = 0;
    bool owes_last_row = true;
    bool is_long = false;  // When it got its table.
  };

  void forget(PageId page) override { tables_.forget(page); }
  void move(std::span<const PageMove> moves) override;
  void preempt_last() override;

  SequenceId open_sequence(Sequence sequence, int64_t tag);
  void update_waiting(SequenceId id);
  void run(SequenceId id, TableId table);
  void stop(SequenceId id);
  void preempt(SequenceId id);

  void clear_step();
  void pack_rows(int32_t max_prefill_rows);
  void advance_virtual_time();
  bool try_to_run(SequenceId id, int32_t room);
  bool make_way_for(const Sequence& sequence);
  int32_t add_chunk(SequenceId id, int32_t room);
  int32_t around_image(const Sequence& sequence, int32_t rows, int32_t most_rows) const;
  SequenceId victim_for(const Sequence& sequence) const;
  template <class Predicate>
  SequenceId last_running(Predicate predicate) const;
  bool gives_way(const Sequence& running, const Sequence& other) const;
  static int64_t start_of(const Sequence& sequence) { return sequence.rank.first / 2; }
  int32_t short_prefill_rows_after(const Sequence& sequence, int32_t room);

  std::vector<SequenceId>::const_iterator first_running_after(Rank rank) const;
  int32_t one_token_rows_after(const Sequence& sequence) const;
  int32_t rows_left(const Sequence& sequence) const { return sequence.length - tables_.filled_tokens(sequence.table); }
  int64_t pages_soon_needed(const Sequence& sequence) const;
  bool is_past_short_context(const Sequence& sequence) const {
    return limits_.short_context > 0 && sequence.length > limits_.short_context;
  }
  PrefixDigest root_for(const Sequence& sequence) const;
  static std::span<const int32_t> reusable_tokens(const Sequence& sequence);
  bool has_states() const { return limits_.state_slots > 0; }
  bool is_paused(const Sequence& sequence) const { return requests_[sequence.request].is_paused; }
  bool wants_rows(const Sequence& sequence) const { return sequence.owes_last_row && !is_paused(sequence); }
  // While a step is packed: whether the sequence in hand is the first that wants rows, which must get some.
  bool is_first_in_step() const { return step_.chunks.empty(); }

  SchedulerLimits limits_;
  MovePages move_pages_;
  BlockTables tables_;
  std::vector<Request> requests_;
  std::vector<Sequence> sequences_;
  std::vector<RequestId> free_requests_;
  std::vector<SequenceId> free_sequences_;
  std::vector<SequenceId> running_;  // By rank.
  RankQueue waiting_;                // The sequences that want rows and do not run.
  RankQueue encoding_;               // Requests, by round and then by client. A round ends with the decoder's turn.
  int32_t reserved_sequences_ = 0;
  int32_t prefill_room_ = 0;  // While a step is packed.
  int64_t clients_ = 0;
  int64_t virtual_time_ = 0;
  int64_t last_tag_ = 0;  // Of the last choice of the request admitted last.
  int64_t encoder_round_ = 1;
  int64_t preemptions_ = 0;
  Step step_;
};

}  // namespace plimsoll
