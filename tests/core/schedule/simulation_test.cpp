// Plays seeded traffic against the scheduler. In place of keys and values, a page holds for each token a digest of the
// sequence up to it, so a row that reads the right token behind the wrong prefix is caught too. A slot of
// recurrent state holds the digest of the last token that went through it. Each group of layers has other digests.
#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <optional>
#include <random>
#include <stdexcept>

#include "core/schedule/scheduler.hpp"
#include "core/support/bytes.hpp"
#include "tests/support/heap_meter.hpp"

namespace plimsoll {
namespace {

void require(bool condition, const char* rule) {
  if (!condition) throw std::logic_error(rule);
}

struct Tally {
  int64_t completed = 0;
  int64_t cancelled = 0;
  int64_t encodes = 0;
  int64_t copies = 0;
  int64_t waiting_forks = 0;
  int64_t cached_tokens = 0;
  int64_t preemptions = 0;
  int64_t state_copies = 0;
  int64_t accepted_rows = 0;
  int64_t rejected_rows = 0;
  int64_t slid_chunks = 0;
  int64_t reuses_past_window = 0;
  int64_t moved_pages = 0;
  int64_t borrowing_steps = 0;
  int64_t reclaiming_preemptions = 0;
};

// The memory of several models, whose pages differ in size.
struct SharedMemory {
  int32_t block_tokens = 0;
  std::optional<BlockPool> pool;
  std::vector<uint64_t> digests;
};

class Simulation {
 public:
  Simulation(unsigned seed, bool has_states, Tally& tally, bool has_windows = false)
      : random_(seed), tally_(tally), has_states_(has_states), has_windows_(has_windows) {}

  void run(int32_t requests) {
    scheduler_.emplace(limits_);
    for (int32_t steps = 0; requests > 0 || !requests_.empty(); ++steps) {
      require(steps < 1'000'000, "every admitted request ends");
      take_turn(requests);
    }
    require(scheduler_->free_pages() == limits_.pages, "all comes back");
    check_end();
  }

  int32_t floor_blocks(int32_t block_tokens) const {
    return static_cast<int32_t>(divide_up(limits_.pages, block_tokens / limits_.page_tokens));
  }

  void join(SharedMemory& shared) {
    shared_ = &shared;
    terms_ = {&*shared.pool, shared.block_tokens / limits_.page_tokens, floor_blocks(shared.block_tokens)};
    scheduler_.emplace(limits_, terms_, [this](std::span<const PageMove> moves) {
      for (const auto& [from, to] : moves) std::copy_n(&place(from, 0), limits_.page_tokens, &place(to, 0));
      tally_.moved_pages += std::ssize(moves);
    });
    holders_.resize(scheduler_->page_pool().page_ids());
  }

  // Submits a few of the requests, and runs a step. False if there is nothing left to do.
  bool take_turn(int32_t& requests) {
    tally_.reclaiming_preemptions += scheduler_->preemptions() - own_preemptions_;
    may_continue_ = false;
    for (int32_t i = below(4); i > 0 && requests > 0; --i) requests -= submit() ? 1 : 0;
    if (!requests_.empty()) disturb(*std::next(requests_.begin(), below(std::ssize(requests_))));
    step();
    for (auto request = requests_.begin(); request != requests_.end();) respond(*request++);
    own_preemptions_ = scheduler_->preemptions();
    return requests > 0 || !requests_.empty();
  }

  void check_end() {
    require(scheduler_->idle() && scheduler_->page_pool().held_pages() == 0, "all comes back");
    require(!all_fit_ || scheduler_->preemptions() == 0, "none is preempted where all fit");
    tally_.preemptions += scheduler_->preemptions();
  }

 private:
  struct Sequence {
    SequenceId id = 0;
    std::vector<int32_t> tokens;
    std::vector<uint64_t> digests;
    int32_t reuse_limit = 0;
    int32_t next_position = 0;  // While it runs.
    bool runs = false;
    bool had_last_row = false;
  };

  struct Request {
    RequestId id = 0;
    int32_t width = 0;
    int32_t final_length = 0;
    int32_t encodes_left = 0;
    bool gives_tokens = false;
    bool scores_prompt = false;
    bool is_beam_search = false;
    bool has_forked = false;
    bool is_paused = false;
    std::list<Sequence> sequences;
  };

  template <class Method, class... Arguments>
  decltype(auto) call(Method method, Arguments... arguments) {
    struct Guard {
      testing::HeapMeter heap;
      ~Guard() { PLIMSOLL_CHECK(heap.allocations() == 0); }
    } guard;
    return ((*scheduler_).*method)(arguments...);
  }

  int32_t below(int64_t end) { return static_cast<int32_t>(random_() % end); }
  bool one_in(int32_t count) { return below(count) == 0; }

  SchedulerLimits draw_limits() {
    SchedulerLimits limits{.requests = 1 + below(24), .step_rows = 1 + below(40), .context = 1 + below(48)};
    limits.sequences = 4 + below(40);
    limits.running = all_fit_ ? limits.sequences : 1 + below(12);
    limits.page_tokens = 1 + below(6);
    if (has_windows_) {
      limits.groups = {.full = below(3), .sliding = 1 + below(3), .window = 1 + below(12)};
      limits.step_rows = 1 + below(limits.step_rows);
    }
    limits.pages = static_cast<int32_t>(limits.groups.pages_for(limits.context, limits.step_rows, limits.page_tokens));
    limits.pages = all_fit_ ? limits.pages * limits.sequences : limits.pages + below(1 + below(4) * limits.pages);
    limits.prefix_caching = !one_in(4);
    if (has_states_) limits.state_slots = limits.running + below(2) * below(12);
    return limits;
  }

  bool holds_pages(SequenceId id) const {
    return !scheduler_->pages(id).empty() || !scheduler_->sliding_pages(id).pages.empty();
  }

  // No two models have the same digests.
  void push(Sequence& sequence, int32_t token) const {
    const uint64_t before = sequence.digests.empty() ? reinterpret_cast<uintptr_t>(this) : sequence.digests.back();
    sequence.digests.push_back((before ^ (before >> 29)) * 0xbf58476d1ce4e5b9 + token);
    sequence.tokens.push_back(token);
  }

  Sequence& add_sequence(Request& request) const {
    Sequence& sequence = request.sequences.emplace_back();
    sequence.tokens.reserve(limits_.context);  // The scheduler keeps their address.
    return sequence;
  }

  bool submit() {
    const int32_t width = one_in(3) ? 2 + below(3) : 1;
    if (!scheduler_->has_room(width)) return false;
    const RequestShape shape{one_in(2), std::exchange(may_continue_, true) && one_in(2)};
    Request& request = requests_.emplace_back(
        Request{.id = call(&Scheduler::admit, width, uint64_t{0}, has_shapes_ ? shape : RequestShape()),
                .width = width,
                .final_length = 1 + below(limits_.context),
                .encodes_left = one_in(6) ? 1 + below(2) : 0,
                .gives_tokens = !one_in(8),
                .scores_prompt = one_in(6),
                .is_beam_search = one_in(2)});
    encode_or_start(request);
    return true;
  }

  void encode_or_start(Request& request) {
    if (request.encodes_left > 0) return call(&Scheduler::queue_encode, request.id);
    Sequence& sequence = add_sequence(request);
    const int32_t length = 1 + below(request.final_length);
    const int32_t common = below(int64_t{2} * length);
    const int32_t theme = below(3);
    for (int32_t i = 0; i < length; ++i) push(sequence, i < common ? (theme + i / 5) % 3 : below(3));
    sequence.id = call(&Scheduler::start, request.id, length, request.gives_tokens ? sequence.tokens.data() : nullptr);
    limit_reuse(sequence, request.scores_prompt ? 0 : limits_.context);
  }

  void limit_reuse(Sequence& sequence, int32_t tokens) {
    sequence.reuse_limit = tokens;
    call(&Scheduler::limit_reuse, sequence.id, tokens);
  }

  void fork(Request& request, const Sequence& parent) {
    Sequence& child = add_sequence(request);
    child = parent;
    child.id = call(&Scheduler::fork, parent.id, one_in(16) ? nullptr : child.tokens.data());
    child.runs = holds_pages(child.id);
    tally_.waiting_forks += child.runs ? 0 : 1;
  }

  void finish(Request& request) {
    call(&Scheduler::finish, request.id);
    requests_.remove_if([&](const Request& other) { return &other == &request; });
  }

  // What may happen to a request in any state.
  void disturb(Request& request) {
    if (one_in(60)) {
      ++tally_.cancelled;
      finish(request);
    } else if (request.is_paused ? one_in(2) : one_in(8)) {
      request.is_paused = !request.is_paused;
      call(&Scheduler::set_paused, request.id, request.is_paused);
    } else if (!request.sequences.empty() && std::ssize(request.sequences) < request.width && one_in(10)) {
      fork(request, request.sequences.back());
    } else if (request.sequences.size() > 1 && one_in(10)) {
      call(&Scheduler::release, request.sequences.front().id);
      request.sequences.pop_front();
    }
  }

  // Choices go on each by itself. Beams wait for one another, and replace one another.
  void respond(Request& request) {
    std::list<Sequence>& sequences = request.sequences;
    const auto had_last_row = [](const Sequence& sequence) { return sequence.had_last_row; };
    if (std::none_of(sequences.begin(), sequences.end(), had_last_row)) return;
    if (request.is_beam_search && !std::all_of(sequences.begin(), sequences.end(), had_last_row)) return;
    if (request.is_beam_search || !std::exchange(request.has_forked, true)) {
      if (sequences.size() > 1 && one_in(2)) {
        call(&Scheduler::release, sequences.front().id);
        sequences.pop_front();
      }
      while (std::ssize(sequences) < request.width) fork(request, sequences.front());
    }
    sequences.remove_if([&](Sequence& sequence) {
      if (!std::exchange(sequence.had_last_row, false)) return false;
      const bool ends = std::ssize(sequence.tokens) == request.final_length;
      if (!ends) push(sequence, below(3));
      call(ends ? &Scheduler::release : &Scheduler::append, sequence.id);
      return ends;
    });
    if (!sequences.empty()) return;
    ++tally_.completed;
    finish(request);
  }

  void step() {
    for (const Request& request : requests_) {
      for (const Sequence& sequence : request.sequences) ran_[sequence.id] = holds_pages(sequence.id);
    }
    const int32_t max_prefill_rows = one_in(4) ? below(8) : kAllRows;
    const Step& step = call(&Scheduler::next_step, max_prefill_rows);
    require(step.prefill_rows <= (max_prefill_rows > 0 ? max_prefill_rows : kLeastPrefillRows), "prefill is limited");
    if (has_drafts_) add_drafts(step);
    check_pages();
    if (step.encode) {
      Request& request = find(requests_, *step.encode);
      require(step.chunks.empty() && step.copies.empty() && request.encodes_left-- > 0,
              "an encoder's turn is asked for");
      ++tally_.encodes;
      return encode_or_start(request);
    }
    check_progress(step, max_prefill_rows > 0 && !has_shapes_);
    require(
        std::ssize(step.chunks) <= limits_.running && step.copies.size() <= step.chunks.size() * limits_.groups.count(),
        "chunks are few");
    for (const PageCopy& copy : step.copies) {
      require(holders_[copy.to] == 1, "a copy has one holder");
      std::copy_n(&place(copy.from, 0), limits_.page_tokens, &place(copy.to, 0));
    }
    tally_.copies += std::ssize(step.copies);
    run_states(step);
    int32_t rows = 0;
    for (const Chunk& chunk : step.chunks) {
      run_chunk(chunk);
      rows += chunk.rows;
    }
    require(rows <= limits_.step_rows, "the rows fit the step");
    for (const Chunk& chunk : step.chunks) check_draft(chunk);
  }

  // A draft lies after its sequence's tokens, where a later token will replace what is rejected.
  void add_drafts(const Step& step) {
    int32_t room = limits_.step_rows;
    for (const Chunk& chunk : step.chunks) room -= chunk.rows;
    for (size_t i = 0; i < step.chunks.size(); ++i) {
      if (!scheduler_->is_at_end(step.chunks[i]) || !one_in(3)) continue;
      Request& request = find(requests_, step.chunks[i].request);
      Sequence& sequence = find(request.sequences, step.chunks[i].sequence);
      const int32_t wanted =
          std::min({below(9), room, request.final_length - static_cast<int32_t>(sequence.tokens.size())});
      const int32_t rows = call(&Scheduler::add_draft_rows, i, wanted);
      require(rows == wanted || (rows < wanted && !all_fit_), "a draft has the rows that there are pages for");
      for (int32_t row = 0; row < rows; ++row) push(sequence, below(3));
      room -= rows;
    }
  }

  void check_draft(const Chunk& chunk) {
    if (chunk.draft_rows == 0) return;
    Sequence& sequence = find(find(requests_, chunk.request).sequences, chunk.sequence);
    const int32_t rejected = below(chunk.draft_rows + 1);
    call(&Scheduler::accept_draft_rows, sequence.id, chunk.draft_rows - rejected);
    sequence.next_position -= rejected;
    sequence.tokens.resize(sequence.next_position);
    sequence.digests.resize(sequence.next_position);
    tally_.accepted_rows += chunk.draft_rows - rejected;
    tally_.rejected_rows += rejected;
  }

  // A device runs the chunks at once, so none may write a slot that another has.
  void run_states(const Step& step) {
    require(step.state_copies.size() <= (has_states_ ? step.chunks.size() : 0), "copies of states are few");
    if (!has_states_) return;
    for (const StateCopy& copy : step.state_copies) states_.at(copy.to) = states_.at(copy.from);
    tally_.state_copies += std::ssize(step.state_copies);
    std::vector<bool> is_written(states_.size());
    for (const Chunk& chunk : step.chunks) {
      const std::vector<uint64_t>& digests = find(find(requests_, chunk.request).sequences, chunk.sequence).digests;
      const SlotId slot = scheduler_->state_slot(chunk);
      require(!is_written.at(slot), "a slot has one writer");
      is_written[slot] = true;
      require(chunk.first_position == 0 || states_[slot] == digests.at(chunk.first_position - 1),
              "a chunk goes on from its own state");
      states_[slot] = digests.at(chunk.first_position + chunk.rows - 1);
    }
  }

  void check_pages() {
    std::fill(holders_.begin(), holders_.end(), 0);
    int32_t running = 0;
    for (Request& request : requests_) {
      for (Sequence& sequence : request.sequences) {
        for (const PageId page : scheduler_->pages(sequence.id)) ++holders_.at(page);
        for (const PageId page : scheduler_->sliding_pages(sequence.id).pages) ++holders_.at(page);
        running += holds_pages(sequence.id) ? 1 : 0;
        if (!holds_pages(sequence.id)) sequence.runs = false;
      }
    }
    require(running <= limits_.running, "few sequences hold pages");
    const int64_t held = std::ssize(holders_) - std::ranges::count(holders_, 0);
    require(held == scheduler_->page_pool().held_pages(), "pages are conserved");
    const int64_t most = held + scheduler_->free_pages();
    require(shared_ != nullptr ? most >= limits_.pages : most == limits_.pages, "it can have its floor");
    if (shared_ != nullptr && held > int64_t{terms_.floor_blocks} * terms_.block_pages) ++tally_.borrowing_steps;
  }

  void check_progress(const Step& step, bool is_in_order) const {
    for (const Request& request : requests_) {
      require(request.encodes_left == 0 || !step.chunks.empty(), "no step is empty while an encoder waits");
      for (const Sequence& sequence : request.sequences) {
        if (request.is_paused || sequence.had_last_row) continue;
        require(!step.chunks.empty(), "no step is empty while a sequence wants rows");
        // One that waits is passed only by those that ran before the step.
        const Chunk& first = step.chunks.front();
        return require(!is_in_order || first.request == request.id || (!sequence.runs && ran_[first.sequence]),
                       "the oldest advances");
      }
    }
  }

  // No other chunk can change what this one reads, for each writes only to pages that it alone holds.
  void run_chunk(const Chunk& chunk) {
    Request& request = find(requests_, chunk.request);
    Sequence& sequence = find(request.sequences, chunk.sequence);
    const PageGroups& groups = limits_.groups;
    const SlidingPages sliding = scheduler_->sliding_pages(chunk.sequence);
    const int32_t end = chunk.first_position + chunk.rows;
    require(!request.is_paused, "a paused request gets no rows");
    require(!sequence.had_last_row, "a last row comes once");
    require(chunk.rows > 0 && end <= std::ssize(sequence.tokens), "rows are tokens");
    if (!sequence.runs || chunk.first_position != sequence.next_position) {
      require(chunk.first_position <= sequence.reuse_limit, "reuse is within its limit");
      require(chunk.first_position % limits_.page_tokens == 0, "reuse is of whole pages");
      require(chunk.first_position == 0 || (limits_.prefix_caching && request.gives_tokens), "reuse is asked for");
      tally_.cached_tokens += chunk.first_position;
      if (groups.sliding > 0 && sliding.first_place > 0) ++tally_.reuses_past_window;
    }
    attend(chunk, sequence, {scheduler_->pages(chunk.sequence)}, 0, groups.full, 0);
    if (groups.sliding > 0) {
      const int32_t first_seen = std::max(0, chunk.first_position + 1 - groups.window);
      require(first_seen - sliding.first_place * limits_.page_tokens <= limits_.page_tokens,
              "it holds only its window");
      attend(chunk, sequence, sliding, groups.full, groups.sliding, first_seen);
      if (sliding.first_place > 0) ++tally_.slid_chunks;
    }
    sequence.runs = true;
    sequence.next_position = end;
    sequence.had_last_row = end == std::ssize(sequence.tokens);
    if (end > sequence.reuse_limit) limit_reuse(sequence, sequence.had_last_row ? limits_.context : end);
  }

  // In the groups of one kind.
  void attend(const Chunk& chunk, const Sequence& sequence, SlidingPages held, int32_t first_group, int32_t groups,
              int32_t first_seen) {
    const int32_t end = chunk.first_position + chunk.rows;
    require(held.first_place <= first_seen / limits_.page_tokens &&
                std::ssize(held.pages) == (divide_up(end, limits_.page_tokens) - held.first_place) * groups,
            "it holds the pages that it needs");
    for (int32_t group = 0; group < groups; ++group) {
      for (int32_t i = first_seen; i < end; ++i) {
        const PageId page = held.pages[(i / limits_.page_tokens - held.first_place) * groups + group];
        const uint64_t expected = sequence.digests[i] + (static_cast<uint64_t>(first_group + group) << 32U);
        uint64_t& digest = place(page, i % limits_.page_tokens);
        if (i >= chunk.first_position) {
          require(holders_[page] == 1, "no shared page is written");
          digest = expected;
        }
        require(digest == expected, "a row reads its own sequence");
      }
    }
  }

  template <class Item>
  static Item& find(std::list<Item>& items, int32_t id) {
    const auto found = std::find_if(items.begin(), items.end(), [&](const Item& item) { return item.id == id; });
    require(found != items.end(), "a step names only what lives");
    return *found;
  }

  uint64_t& place(PageId page, int32_t index) {
    if (shared_ == nullptr) return memory_.at(int64_t{page} * limits_.page_tokens + index);
    return shared_->digests.at(page / terms_.block_pages * shared_->block_tokens +
                               page % terms_.block_pages * limits_.page_tokens + index);
  }

  std::mt19937 random_;
  Tally& tally_;
  bool has_states_;
  bool has_windows_;
  bool all_fit_ = one_in(8);
  bool has_drafts_ = !has_states_ && one_in(3);
  bool has_shapes_ = one_in(2);
  bool may_continue_ = false;
  SchedulerLimits limits_ = draw_limits();
  SharedMemory* shared_ = nullptr;
  PoolTerms terms_;
  std::optional<Scheduler> scheduler_;
  int64_t own_preemptions_ = 0;  // At the end of its last turn.
  std::list<Request> requests_;  // By age, as are their sequences.
  std::vector<uint64_t> memory_ = std::vector<uint64_t>(int64_t{limits_.pages} * limits_.page_tokens);
  std::vector<uint64_t> states_ = std::vector<uint64_t>(limits_.state_slots);
  std::vector<bool> ran_ = std::vector<bool>(limits_.sequences);
  std::vector<int32_t> holders_ = std::vector<int32_t>(limits_.pages);
};

TEST(SchedulerSimulation, EveryRequestEndsAndReadsItsOwnTokensWithoutAllocating) {
  Tally tally;
  for (unsigned seed = 0; seed < 500; ++seed)
    ASSERT_NO_THROW(Simulation(seed, false, tally).run(200)) << "seed " << seed;
  EXPECT_EQ(tally.completed + tally.cancelled, 100'000);
  EXPECT_GT(tally.completed, 50'000);
  for (const int64_t count : {tally.cancelled, tally.encodes, tally.copies, tally.waiting_forks, tally.cached_tokens,
                              tally.preemptions, tally.accepted_rows, tally.rejected_rows}) {
    EXPECT_GT(count, 5'000);
  }
}

TEST(SchedulerSimulation, EveryChunkGoesOnFromItsOwnRecurrentState) {
  Tally tally;
  for (unsigned seed = 0; seed < 500; ++seed)
    ASSERT_NO_THROW(Simulation(seed, true, tally).run(200)) << "seed " << seed;
  EXPECT_EQ(tally.completed + tally.cancelled, 100'000);
  for (const int64_t count : {tally.state_copies, tally.waiting_forks, tally.cached_tokens, tally.preemptions}) {
    EXPECT_GT(count, 5'000);
  }
}

TEST(SchedulerSimulation, SlidingGroupsHoldOnlyTheirWindowAndEveryRequestEndsInTheLeastPool) {
  Tally tally;
  for (unsigned seed = 0; seed < 250; ++seed)
    ASSERT_NO_THROW(Simulation(seed, seed % 4 == 0, tally, true).run(200)) << "seed " << seed;
  EXPECT_EQ(tally.completed + tally.cancelled, 50'000);
  for (const int64_t count : {tally.slid_chunks, tally.reuses_past_window, tally.copies, tally.waiting_forks,
                              tally.preemptions, tally.rejected_rows}) {
    EXPECT_GT(count, 2'000);
  }
}

// Two to four models, of every kind, get their requests in bursts and take turns in any order.
void lend_and_borrow(unsigned seed, Tally& tally) {
  std::mt19937 random(seed);
  SharedMemory shared{.block_tokens = 6 + static_cast<int32_t>(random() % 20)};
  std::list<Simulation> models;
  int32_t blocks = 0;
  for (unsigned count = 2 + random() % 3; count > 0; --count) {
    const bool has_states = random() % 4 == 0;
    const bool has_windows = random() % 3 == 0;
    blocks += models.emplace_back(random(), has_states, tally, has_windows).floor_blocks(shared.block_tokens);
  }
  shared.pool.emplace(blocks);
  shared.digests.resize(int64_t{blocks} * shared.block_tokens);
  for (Simulation& model : models) model.join(shared);

  std::vector<int32_t> requests(models.size());
  for (int32_t round = 0, bursts = 12, busy = 1; bursts > 0 || busy > 0; ++round) {
    require(round < 1'000'000, "every admitted request ends");
    if (bursts > 0 && (busy == 0 || random() % 12 == 0)) {
      requests[random() % requests.size()] += 20;
      --bursts;
    }
    busy = 0;
    for (size_t i = 0; Simulation & model : models) {
      int32_t& left = requests[i++];
      if (random() % 4 == 0 || model.take_turn(left)) ++busy;
    }
  }
  for (Simulation& model : models) model.check_end();
}

TEST(SchedulerSimulation, ModelsThatLendAndBorrowReadTheirOwnTokensAndKeepTheirFloors) {
  Tally tally;
  for (unsigned seed = 0; seed < 280; ++seed) ASSERT_NO_THROW(lend_and_borrow(seed, tally)) << "seed " << seed;
  EXPECT_EQ(tally.completed + tally.cancelled, 67'200);
  for (const int64_t count : {tally.borrowing_steps, tally.moved_pages, tally.reclaiming_preemptions,
                              tally.cached_tokens, tally.state_copies, tally.slid_chunks}) {
    EXPECT_GT(count, 1'000);
  }
}

TEST(SchedulerMemory, ASmallOneIsNotChargedForWholePages) {
  const SchedulerLimits limits{
      .requests = 1, .sequences = 1, .running = 1, .step_rows = 16, .context = 512, .pages = 16, .page_tokens = 32};
  const testing::HeapMeter heap;
  const Scheduler scheduler(limits);
  EXPECT_LE(heap.peak_bytes(), Scheduler::memory_bytes(limits));
  EXPECT_LE(Scheduler::memory_bytes(limits), heap.peak_bytes() + kKiB);
}

TEST(SchedulerMemory, IsWhatItSaysWithMallocsRounding) {
  for (const auto& [caching, state_slots] : {std::pair(false, 0), {true, 0}, {true, 300}}) {
    const SchedulerLimits limits{.requests = 1024,
                                 .sequences = 2048,
                                 .running = 256,
                                 .step_rows = 512,
                                 .context = 8000,
                                 .pages = 5000,
                                 .page_tokens = 32,
                                 .prefix_caching = caching,
                                 .state_slots = state_slots,
                                 .groups = {2, 5, 1024}};
    const testing::HeapMeter heap;
    const Scheduler scheduler(limits);
    const int64_t bytes = heap.peak_bytes();
    EXPECT_LE(heap.allocations(), state_slots > 0 ? 24 : 20);
    EXPECT_LE(bytes, Scheduler::memory_bytes(limits));
    EXPECT_LE(Scheduler::memory_bytes(limits), bytes + (state_slots > 0 ? 96 : 80) * kKiB);
  }
}

}  // namespace
}  // namespace plimsoll
