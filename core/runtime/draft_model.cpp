#include "core/runtime/draft_model.hpp"

#include <algorithm>

#include "core/runtime/select_rule.hpp"
#include "core/runtime/warm_up.hpp"

namespace plimsoll {
namespace {

BlockTables::Limits table_limits(const SchedulerLimits& limits) {
  return {.tables = limits.running,
          .context = limits.context,
          .step_rows = limits.step_rows,
          .pages = limits.pages,
          .page_tokens = limits.page_tokens,
          .caching = limits.prefix_caching};
}

float weight_bytes(const Executor& executor) {
  const std::vector<PlanItem>& items = executor.layout().arena.items();
  return static_cast<float>(std::ranges::find(items, "weights", &PlanItem::name)->bytes);
}

}  // namespace

DraftModel::DraftModel(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device,
                       const Checkpoint* checkpoint)
    : capacity_(capacity),
      vocabulary_(static_cast<int32_t>(std::min(spec.vocabulary(), spec.draft->vocabulary()))),
      host_arena_(lay_out_host(*spec.draft, capacity).arena.bytes()),
      host_(lay_out_host(*spec.draft, capacity, host_arena_.data())),
      executor_(*spec.draft, capacity, device, checkpoint, host_.staging),
      tables_(table_limits(capacity.scheduler_limits())),
      edits_(host_.logit_edits, host_.edit_of_token),
      selections_(capacity.sequences()) {
  holders_.reserve(capacity.sequences());
  guessers_.reserve(capacity.sequences());
  tokens_.reserve(capacity.step_rows);
  inputs_.reserve(capacity.sequences());
  rows_.reserve(capacity.sequences());
  rules_.reserve(capacity.sequences());
  warm_up(*spec.draft, capacity, host_, executor_);
}

float DraftModel::size_beside(const Executor& larger) const { return weight_bytes(executor_) / weight_bytes(larger); }

void DraftModel::forget(SequenceId sequence) {
  const auto holder = std::ranges::find(holders_, sequence, &Holder::sequence);
  if (holder == holders_.end()) return;
  tables_.close(holder->table);
  holders_.erase(holder);
}

// One with room for the known tokens and the draft. Sequences that are not in the step, and may have ended, give way.
std::optional<TableId> DraftModel::table_for(const Draft& draft, std::span<const Draft> all) {
  const SequenceId sequence = draft.choice->sequence;
  const int64_t tokens = std::ssize(draft.known()) + draft.wanted;
  for (;;) {
    if (const auto own = std::ranges::find(holders_, sequence, &Holder::sequence); own != holders_.end()) {
      if (tables_.filled_tokens(own->table) + tables_.room_tokens(own->table) >= tokens) return own->table;
    } else if (tables_.can_open() && tables_.pool().free_pages() * kernels::kPageTokens >= tokens) {
      const std::span<const int32_t> reusable = draft.known().first(draft.known().size() - 1);
      holders_.push_back({sequence, tables_.open(root_of(draft.request->rules().cache_scope), reusable)});
      return holders_.back().table;
    }
    const auto idle = std::ranges::find_if(holders_, [&](const Holder& holder) {
      return std::ranges::none_of(all, [&](const Draft& each) { return each.choice->sequence == holder.sequence; });
    });
    if (idle == holders_.end()) break;
    forget(idle->sequence);
  }
  forget(sequence);
  return std::nullopt;
}

void DraftModel::add_chunk(const Draft& draft, TableId table, int32_t first, int32_t rows) {
  for (const int32_t token : draft.choice->tokens.subspan(first, rows)) {
    tokens_.push_back(token < vocabulary_ ? token : 0);
  }
  inputs_.push_back({.chunk = {static_cast<RequestId>(inputs_.size()), draft.choice->sequence, first, rows},
                     .tokens = std::span(tokens_).last(rows),
                     .pages = tables_.pages(table)});
}

void DraftModel::catch_up(std::span<Draft> drafts) {
  std::vector<PageCopy> no_copies;  // Tables share only full pages.
  for (Draft& draft : drafts) {
    const int64_t room_rows = capacity_.step_rows - std::ssize(tokens_);
    const std::optional<TableId> table = draft.wanted > 0 && room_rows > 0 ? table_for(draft, drafts) : std::nullopt;
    if (!table) continue;
    const int32_t first = tables_.filled_tokens(*table);
    const int64_t missing = std::ssize(draft.known()) - first;
    const auto rows = static_cast<int32_t>(std::min(missing, room_rows));
    tables_.extend(*table, rows, draft.choice->tokens.data(), no_copies);
    if (rows == missing) {
      tables_.reserve(*table, draft.wanted - 1);
      guessers_.push_back({&draft, *table, draft.choice->random, static_cast<int32_t>(tokens_.size()) + rows - 1});
    }
    add_chunk(draft, *table, first, rows);
    inputs_.back().unread_rows = rows == missing ? rows - 1 : rows;
  }
}

// With the rule and the random number that the larger model will have, the two mostly draw the same token where they
// nearly agree.
void DraftModel::run_step() {
  executor_.decode({}, inputs_);
  tokens_.clear();
  inputs_.clear();
  if (guessers_.empty()) return;
  rows_.clear();
  rules_.clear();
  edits_.clear();
  for (Guesser& guesser : guessers_) {
    const Draft& draft = *guesser.draft;
    const std::span<const int32_t> tokens = draft.choice->tokens.first(draft.known().size() + draft.tokens);
    rows_.push_back(guesser.row);
    rules_.push_back(next_rule(draft.request->rules(), vocabulary_, guesser.random));
    // Without its penalties, a guess is only less likely to be right.
    if (edits_.most_with(*draft.request, tokens) <= edits_.capacity())
      edits_.add(*draft.request, tokens, rules_.back());
  }
  const std::span<kernels::Selection> selections = std::span(selections_).first(guessers_.size());
  executor_.read_samples(executor_.sample({.rows = rows_, .rules = rules_, .edits = edits_.all()}), selections, {});
  for (size_t i = 0; i < guessers_.size(); ++i) {
    Draft& draft = *guessers_[i].draft;
    if (selections[i].count > 0) {
      draft.room()[draft.tokens++] = selections[i].tokens[0];
    } else {
      draft.wanted = draft.tokens;
    }
  }
  std::erase_if(guessers_, [](const Guesser& each) { return each.draft->tokens == each.draft->wanted; });
}

void DraftModel::guess(std::span<Draft> drafts) {
  catch_up(drafts);
  while (!inputs_.empty()) {
    run_step();
    for (Guesser& guesser : guessers_) {
      const Draft& draft = *guesser.draft;
      guesser.row = static_cast<int32_t>(tokens_.size());
      add_chunk(draft, guesser.table, static_cast<int32_t>(draft.known().size()) + draft.tokens - 1, 1);
    }
  }
  // Now, as a sequence's tokens may be gone by the time that its table is closed.
  for (const Holder& holder : holders_) {
    tables_.accept(holder.table, 0);
    tables_.publish(holder.table);
  }
}

}  // namespace plimsoll
