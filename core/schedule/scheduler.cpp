#include "core/schedule/scheduler.hpp"

#include <algorithm>
#include <initializer_list>

#include "core/support/bytes.hpp"

namespace plimsoll {
namespace {

// Malloc gives each block a header. It maps only the large ones apart, and rounds those up to a page of memory.
constexpr int64_t kHeapBlocks = 20;
constexpr int64_t kHeaderBytes = 32;
constexpr int64_t kLeastMappedBytes = 128 * kKiB - kHeaderBytes;

// Each part is the sum of one or more of the blocks.
int64_t with_allocator_bytes(std::initializer_list<int64_t> parts) {
  int64_t bytes = kHeapBlocks * kHeaderBytes;
  int64_t mapped_blocks = 0;
  for (const int64_t part : parts) {
    bytes += part;
    mapped_blocks += part / kLeastMappedBytes;
  }
  return bytes + std::min(mapped_blocks, kHeapBlocks) * 4 * kKiB;
}

BlockTables::Limits table_limits(const SchedulerLimits& limits) {
  return {.tables = limits.running,
          .context = limits.context,
          .step_rows = limits.step_rows,
          .pages = limits.pages,
          .page_tokens = limits.page_tokens,
          .groups = limits.groups,
          .caching = limits.prefix_caching,
          .state_slots = limits.state_slots};
}

std::vector<int32_t> stack_of_ids(int32_t count) {
  std::vector<int32_t> ids(count);
  for (int32_t& id : ids) id = --count;
  return ids;
}

int64_t later_tag(int64_t tag, int64_t units) { return units == 0 ? tag : (tag | 1) + 2 * units; }

int32_t pop(std::vector<int32_t>& ids) {
  const int32_t id = ids.back();
  ids.pop_back();
  return id;
}

}  // namespace

int64_t Scheduler::memory_bytes(const SchedulerLimits& limits, int64_t blocks, int64_t block_pages) {
  return with_allocator_bytes({limits.requests * int64_t{sizeof(Request) + sizeof(RequestId)},
                               limits.sequences * int64_t{sizeof(Sequence) + sizeof(SequenceId)},
                               limits.running * (int64_t{sizeof(SequenceId) + sizeof(Chunk)} +
                                                 limits.groups.count() * int64_t{sizeof(PageCopy)}),
                               RankQueue::memory_bytes(limits.sequences), RankQueue::memory_bytes(limits.requests),
                               BlockTables::memory_bytes(table_limits(limits), blocks, block_pages)});
}

Scheduler::Scheduler(const SchedulerLimits& limits, const PoolTerms& terms, MovePages move_pages)
    : limits_(limits),
      move_pages_(std::move(move_pages)),
      tables_(table_limits(limits), terms, this),
      requests_(limits.requests),
      sequences_(limits.sequences),
      free_requests_(stack_of_ids(limits.requests)),
      free_sequences_(stack_of_ids(limits.sequences)),
      waiting_(limits.sequences),
      encoding_(limits.requests) {
  PLIMSOLL_CHECK(limits.running >= 1 && limits.step_rows >= 1);
  running_.reserve(limits.running);
  step_.copies.reserve(int64_t{limits.running} * limits.groups.count());
  if (has_states()) step_.state_copies.reserve(limits.running);
  step_.chunks.reserve(limits.running);
}

bool Scheduler::has_room(int32_t sequences) const {
  return !free_requests_.empty() && sequences <= limits_.sequences - reserved_sequences_;
}

RequestId Scheduler::admit(int32_t sequences, uint64_t cache_scope, RequestShape shape) {
  static_assert(kMaxSequencesPerRequest <= UINT8_MAX);
  PLIMSOLL_CHECK(sequences >= 1 && sequences <= kMaxSequencesPerRequest && has_room(sequences));
  const RequestId id = pop(free_requests_);
  requests_[id] = {.client = shape.continues_batch ? clients_ : ++clients_,
                   .tag = shape.continues_batch ? later_tag(last_tag_, 1) : 2 * virtual_time_,
                   .cache_scope = cache_scope,
                   .reserved_sequences = static_cast<uint8_t>(sequences),
                   .choices = static_cast<uint8_t>(shape.forks_choices)};
  last_tag_ = later_tag(requests_[id].tag, shape.forks_choices ? sequences - 1 : 0);
  reserved_sequences_ += sequences;
  return id;
}

void Scheduler::finish(RequestId request) {
  Request& ending = requests_[request];
  PLIMSOLL_CHECK(ending.reserved_sequences > 0);
  while (ending.first_sequence != kNone) release(ending.first_sequence);
  encoding_.erase(request);
  reserved_sequences_ -= std::exchange(ending.reserved_sequences, 0);
  free_requests_.push_back(request);
}

void Scheduler::queue_encode(RequestId request) {
  const bool has_had_turn = requests_[request].encoded_round == static_cast<uint32_t>(encoder_round_);
  encoding_.insert(request, {encoder_round_ + (has_had_turn ? 1 : 0), requests_[request].client});
}

void Scheduler::set_paused(RequestId request, bool paused) {
  requests_[request].is_paused = paused;
  for (SequenceId id = requests_[request].first_sequence; id != kNone; id = sequences_[id].next_sibling) {
    update_waiting(id);
  }
}

SequenceId Scheduler::start(RequestId request, int32_t prompt_tokens, const int32_t* tokens) {
  PLIMSOLL_CHECK(prompt_tokens >= 1 && prompt_tokens <= limits_.context);
  return open_sequence({.tokens = tokens, .request = request, .length = prompt_tokens, .reuse_limit = limits_.context},
                       requests_[request].tag);
}

void Scheduler::limit_reuse(SequenceId sequence, int32_t tokens) {
  PLIMSOLL_CHECK(tokens >= 0);
  sequences_[sequence].reuse_limit = tokens;
}

void Scheduler::append(SequenceId sequence) {
  PLIMSOLL_CHECK(sequences_[sequence].length < limits_.context);
  ++sequences_[sequence].length;
  sequences_[sequence].owes_last_row = true;
  update_waiting(sequence);
}

SequenceId Scheduler::fork(SequenceId parent, const int32_t* tokens) {
  Sequence child = sequences_[parent];
  if (child.tokens != nullptr) child.tokens = tokens;  // The cache cannot take pages whose ancestors it lacks.
  const TableId parent_table = std::exchange(child.table, kNone);
  Request& owner = requests_[child.request];
  const SequenceId id = open_sequence(child, later_tag(owner.tag, owner.choices));
  if (owner.choices > 0 && owner.choices + 1 < owner.reserved_sequences) ++owner.choices;
  if (parent_table != kNone && tables_.can_open()) run(id, tables_.fork(parent_table));
  return id;
}

void Scheduler::release(SequenceId sequence) {
  if (sequences_[sequence].table != kNone) stop(sequence);
  waiting_.erase(sequence);
  Request& owner = requests_[sequences_[sequence].request];
  SequenceId* link = &owner.first_sequence;
  for (; *link != sequence; link = &sequences_[*link].next_sibling) PLIMSOLL_CHECK(*link != kNone);
  *link = sequences_[sequence].next_sibling;
  sequences_[sequence].request = kNone;
  --owner.open_sequences;
  free_sequences_.push_back(sequence);
}

std::span<const PageId> Scheduler::pages(SequenceId sequence) const {
  const TableId table = sequences_[sequence].table;
  return table == kNone ? std::span<const PageId>() : tables_.pages(table);
}

SlidingPages Scheduler::sliding_pages(SequenceId sequence) const {
  const TableId table = sequences_[sequence].table;
  return table == kNone ? SlidingPages() : tables_.sliding_pages(table);
}

template <class Predicate>
SequenceId Scheduler::last_running(Predicate predicate) const {
  const auto found =
      std::find_if(running_.rbegin(), running_.rend(), [&](SequenceId id) { return predicate(sequences_[id]); });
  return found == running_.rend() ? kNone : *found;
}

bool Scheduler::has_rows_to_run() const {
  return last_running([&](const Sequence& each) { return wants_rows(each); }) != kNone;
}

SequenceId Scheduler::open_sequence(Sequence sequence, int64_t tag) {
  Request& owner = requests_[sequence.request];
  PLIMSOLL_CHECK(owner.open_sequences < owner.reserved_sequences);
  ++owner.open_sequences;
  const SequenceId id = pop(free_sequences_);
  sequence.rank = {tag, owner.client * limits_.sequences + id};
  sequence.next_sibling = std::exchange(owner.first_sequence, id);
  sequences_[id] = sequence;
  update_waiting(id);
  return id;
}

void Scheduler::update_waiting(SequenceId id) {
  if (sequences_[id].table == kNone && wants_rows(sequences_[id])) {
    waiting_.insert(id, sequences_[id].rank);
  } else {
    waiting_.erase(id);
  }
}

void Scheduler::run(SequenceId id, TableId table) {
  sequences_[id].table = table;
  running_.insert(first_running_after(sequences_[id].rank), id);
  waiting_.erase(id);
}

void Scheduler::stop(SequenceId id) {
  tables_.close(std::exchange(sequences_[id].table, kNone));
  running_.erase(first_running_after(sequences_[id].rank) - 1);
}

void Scheduler::preempt(SequenceId id) {
  PLIMSOLL_CHECK(id != kNone);
  stop(id);
  update_waiting(id);
  ++preemptions_;
}

void Scheduler::move(std::span<const PageMove> moves) {
  tables_.rename_cached(moves);
  for (const SequenceId id : running_) tables_.rename(sequences_[id].table, moves);
  move_pages_(moves);
}

void Scheduler::preempt_last() {
  const SequenceId paused = last_running([&](const Sequence& each) { return is_paused(each); });
  preempt(paused != kNone ? paused : running_.back());
}

// Encoders go first, which keeps the decoder's batch full. No request has a second turn before the decoder has had one.
const Step& Scheduler::next_step(int32_t max_prefill_rows) {
  clear_step();
  step_.encode = take_encoder_turn();
  if (!step_.encode && next_decoder_step(max_prefill_rows).is_empty()) step_.encode = take_encoder_turn();
  return step_;
}

const Step& Scheduler::next_decoder_step(int32_t max_prefill_rows) {
  const auto lock = page_pool().keep_free_pages();
  clear_step();
  ++encoder_round_;
  for (const SequenceId id : running_) {
    tables_.publish(sequences_[id].table);
    tables_.slide(sequences_[id].table);
  }
  const auto has_outgrown_keys = [&](const Sequence& each) { return each.is_long != is_past_short_context(each); };
  for (SequenceId id = last_running(has_outgrown_keys); id != kNone; id = last_running(has_outgrown_keys)) {
    stop(id);
    update_waiting(id);
  }
  pack_rows(max_prefill_rows);
  if (step_.chunks.empty() && max_prefill_rows == 0) pack_rows(kLeastPrefillRows);
  // One that was started ahead, and got no rows after all, waits again.
  const auto is_empty = [&](const Sequence& each) { return tables_.filled_tokens(each.table) == 0; };
  for (SequenceId id = last_running(is_empty); id != kNone; id = last_running(is_empty)) {
    stop(id);
    update_waiting(id);
  }
  advance_virtual_time();
  return step_;
}

int32_t Scheduler::add_draft_rows(size_t chunk, int32_t rows) {
  Chunk& drafted = step_.chunks[chunk];
  PLIMSOLL_CHECK(is_at_end(drafted) && drafted.draft_rows == 0 && !has_states());
  const Sequence& sequence = sequences_[drafted.sequence];
  // A row past the short context would need other keys for all those before it.
  const bool stays_short = limits_.short_context > 0 && !sequence.is_long;
  const int32_t longest = stays_short ? std::min(limits_.short_context, limits_.context) : limits_.context;
  drafted.draft_rows = tables_.reserve(sequence.table, std::min(rows, longest - sequence.length));
  drafted.rows += drafted.draft_rows;
  step_.draft_rows += drafted.draft_rows;
  return drafted.draft_rows;
}

void Scheduler::accept_draft_rows(SequenceId sequence, int32_t rows) {
  sequences_[sequence].length += rows;
  tables_.accept(sequences_[sequence].table, rows);
}

void Scheduler::clear_step() {
  step_.encode.reset();
  step_.copies.clear();
  step_.state_copies.clear();
  step_.chunks.clear();
  step_.prefill_rows = step_.draft_rows = 0;
}

std::optional<RequestId> Scheduler::take_encoder_turn() {
  if (encoding_.empty() || encoding_.front_rank().first > encoder_round_) return std::nullopt;
  const RequestId id = encoding_.front();
  encoding_.erase(id);
  requests_[id].encoded_round = static_cast<uint32_t>(encoder_round_);
  return id;
}

// Goes through the running and the waiting together, by rank. None starts past one that has to go on waiting.
void Scheduler::pack_rows(int32_t max_prefill_rows) {
  prefill_room_ = max_prefill_rows;
  Rank passed;
  bool may_start = true;
  for (int32_t room = limits_.step_rows; room > 0;) {
    const auto next = first_running_after(passed);
    SequenceId id = next == running_.end() ? kNone : *next;
    if (may_start && !waiting_.empty() && (id == kNone || waiting_.front_rank() < sequences_[id].rank)) {
      id = waiting_.front();
      may_start = prefill_room_ > 0 && try_to_run(id, room);
      if (!may_start) continue;
    }
    if (id == kNone) return;
    passed = sequences_[id].rank;
    if (wants_rows(sequences_[id])) room -= add_chunk(id, room);
  }
}

// It follows the first in the step, but lags a batch by no more prompts than there are running sequences, so that one
// long answer does not hold it back. Once none runs ahead of it, newcomers queue behind those that already wait.
void Scheduler::advance_virtual_time() {
  if (step_.chunks.empty()) return;
  const int64_t latest = start_of(sequences_[running_.back()]);
  virtual_time_ =
      std::max({virtual_time_, start_of(sequences_[step_.chunks.front().sequence]), latest - std::ssize(running_)});
  if (latest == virtual_time_) ++virtual_time_;
}

bool Scheduler::try_to_run(SequenceId id, int32_t room) {
  const Sequence& sequence = sequences_[id];
  if (!is_first_in_step() && room <= one_token_rows_after(sequence)) return false;
  if (!make_way_for(sequence)) {
    // It runs all the same if the step would otherwise be empty.
    if (!is_first_in_step() || has_rows_to_run()) return false;
    if (!tables_.can_open()) preempt(victim_for(sequence));
  }
  sequences_[id].is_long = is_past_short_context(sequence);
  run(id,
      tables_.open(root_for(sequence), reusable_tokens(sequence), sequence.tokens != nullptr ? sequence.length : 0));
  return true;
}

// Whether a waiting sequence can run without soon being preempted or causing that.
bool Scheduler::make_way_for(const Sequence& sequence) {
  for (;;) {
    SequenceId victim = last_running([&](const Sequence& each) { return is_paused(each); });
    if (victim == kNone) victim = last_running([&](const Sequence& each) { return gives_way(each, sequence); });
    if (victim == kNone && !tables_.can_open()) return false;
    int64_t missing_pages = pages_soon_needed(sequence) -
                            tables_.held_pages_of(root_for(sequence), reusable_tokens(sequence)) - free_pages();
    int64_t yielded_pages = 0;
    for (const SequenceId id : running_) {
      const Sequence& other = sequences_[id];
      const int64_t held = tables_.page_count(other.table);
      const int64_t needed = is_paused(other) ? held : std::max(held, pages_soon_needed(other));
      missing_pages += needed - held;
      if (gives_way(other, sequence)) yielded_pages += needed;
    }
    if (missing_pages <= 0 && tables_.can_open()) return true;
    if (missing_pages > yielded_pages) return false;
    preempt(victim);
  }
}

// Beside the paused, only a later member of another client's batch does, while it runs ahead of its turn. So single
// requests never preempt one another to start.
bool Scheduler::gives_way(const Sequence& running, const Sequence& other) const {
  return is_paused(running) || (running.rank > other.rank && start_of(running) > virtual_time_ &&
                                requests_[running.request].client != requests_[other.request].client);
}

// What later prompts want that are under half of what is left of this one. The next in the queue starts if it is such.
int32_t Scheduler::short_prefill_rows_after(const Sequence& sequence, int32_t room) {
  const int32_t most = rows_left(sequence) / 2;
  if (!waiting_.empty() && waiting_.front_rank() > sequence.rank && sequences_[waiting_.front()].length <= most) {
    try_to_run(waiting_.front(), room);
  }
  int32_t rows = 0;
  for (auto id = first_running_after(sequence.rank); id != running_.end() && rows < room; ++id) {
    const int32_t left = rows_left(sequences_[*id]);
    if (wants_rows(sequences_[*id]) && left > 1 && left <= most) rows += left;
  }
  return rows;
}

// Returns the rows that it got. A prompt leaves a row for each later sequence that needs just one, and up to half of
// the rest for much shorter prompts.
int32_t Scheduler::add_chunk(SequenceId id, int32_t room) {
  Sequence& sequence = sequences_[id];
  int32_t rows = rows_left(sequence);
  const bool is_prefill = rows > 1;
  if (is_prefill) {
    rows = std::clamp(room - one_token_rows_after(sequence), is_first_in_step() ? 1 : 0, rows);
    rows = std::min(rows, prefill_room_);
    if (rows == 0) return 0;
    if (rows < rows_left(sequence)) rows -= std::min(rows / 2, short_prefill_rows_after(sequence, room));
    if (has_states()) rows = std::min(rows, tables_.tokens_to_next_stop(sequence.table));
    rows = around_image(sequence, rows, room);
  }
  while (tables_.room_tokens(sequence.table) < rows) {
    if (const SequenceId victim = victim_for(sequence); victim != kNone) {
      preempt(victim);
    } else {
      rows = around_image(sequence, static_cast<int32_t>(tables_.room_tokens(sequence.table)), 0);
    }
  }
  PLIMSOLL_CHECK(rows > 0 || !is_first_in_step());
  if (rows == 0) return 0;
  if (is_prefill) {
    prefill_room_ = std::max(0, prefill_room_ - rows);
    step_.prefill_rows += rows;
  }
  step_.chunks.push_back({sequence.request, id, tables_.filled_tokens(sequence.table), rows});
  tables_.extend(sequence.table, rows, sequence.tokens, step_.copies);
  if (const auto copy = has_states() ? tables_.prepare_state(sequence.table) : std::nullopt) {
    step_.state_copies.push_back(*copy);
  }
  sequence.owes_last_row = rows_left(sequence) > 0;
  return rows;
}

// A chunk that would end inside an image ends before it. If it starts there too, it has the whole image or nothing.
int32_t Scheduler::around_image(const Sequence& sequence, int32_t rows, int32_t most_rows) const {
  if (!limits_.keeps_images_whole || sequence.tokens == nullptr) return rows;
  const int32_t* tokens = sequence.tokens + tables_.filled_tokens(sequence.table);
  const auto cuts = [&](int32_t end) {
    return end > 0 && end < rows_left(sequence) && tokens[end - 1] < 0 && tokens[end] == tokens[end - 1];
  };
  int32_t fewer = rows;
  while (cuts(fewer)) --fewer;
  if (fewer > 0) return fewer;
  while (cuts(rows)) ++rows;
  return rows <= most_rows ? rows : 0;
}

// Never one that is in the step, for those come earlier and are not paused. Any that come before the step's first have
// nothing to do in it (a beam that waits for its siblings), and are its last resort.
SequenceId Scheduler::victim_for(const Sequence& sequence) const {
  const SequenceId paused = last_running([&](const Sequence& each) { return is_paused(each); });
  if (paused != kNone) return paused;
  return last_running([&](const Sequence& each) {
    return each.rank > sequence.rank || (each.rank < sequence.rank && is_first_in_step());
  });
}

std::vector<SequenceId>::const_iterator Scheduler::first_running_after(Rank rank) const {
  return std::partition_point(running_.begin(), running_.end(),
                              [&](SequenceId id) { return sequences_[id].rank <= rank; });
}

int32_t Scheduler::one_token_rows_after(const Sequence& sequence) const {
  return static_cast<int32_t>(std::count_if(first_running_after(sequence.rank), running_.end(), [&](SequenceId id) {
    return wants_rows(sequences_[id]) && rows_left(sequences_[id]) == 1 && !gives_way(sequences_[id], sequence);
  }));
}

// For the tokens that it has, and one page to grow in; or in a sliding group, for its window and its next chunk.
int64_t Scheduler::pages_soon_needed(const Sequence& sequence) const {
  const int64_t tokens = std::min<int64_t>(int64_t{sequence.length} + limits_.page_tokens, limits_.context);
  const int32_t rows = sequence.table == kNone ? sequence.length : rows_left(sequence);
  return limits_.groups.pages_for(tokens, std::clamp(rows, 1, limits_.step_rows), limits_.page_tokens);
}

PrefixDigest Scheduler::root_for(const Sequence& sequence) const {
  const uint64_t scope = cache_scope(sequence.request);
  return root_of(is_past_short_context(sequence) ? ~scope : scope);
}

std::span<const int32_t> Scheduler::reusable_tokens(const Sequence& sequence) {
  if (sequence.tokens == nullptr) return {};
  return {sequence.tokens, static_cast<size_t>(std::min(sequence.length - 1, sequence.reuse_limit))};
}

}  // namespace plimsoll
