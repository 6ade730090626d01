#include "core/runtime/sampler.hpp"

#include <algorithm>
#include <utility>

#include "core/support/error.hpp"

namespace plimsoll {

Sampler::Sampler(const Capacity& capacity, int64_t vocabulary, const HostLayout& host, Executor& executor,
                 Receiver& receiver)
    : executor_(executor),
      receiver_(receiver),
      edits_(host.logit_edits, host.edit_of_token),
      table_words_(capacity.edit_table_bytes(vocabulary) / sizeof(uint32_t)),
      selection_of_(capacity.scheduler_limits().sequences, kNone),
      selections_(capacity.sampled_rows()),
      scores_(capacity.sampled_rows()) {
  uses_.reserve(selections_.size());
  rows_.reserve(selections_.size());
  rules_.reserve(selections_.size());
  queries_.reserve(selections_.size());
}

void Sampler::select(const Use& use, int32_t row, const kernels::SelectRule& rule) {
  make_room(true);
  rules_.push_back(rule);
  add(use, row, {});
}

void Sampler::select(const Use& use, int32_t row, kernels::SelectRule rule, const TextRequest& request,
                     std::span<const int32_t> tokens, std::span<const uint32_t> mask) {
  make_room(true);
  const auto has_room = [&] {
    constexpr size_t kEditWords = sizeof(kernels::LogitEdit) / sizeof(uint32_t);
    const size_t edits = edits_.most_with(request, tokens);
    return edits <= edits_.capacity() && edits * kEditWords + mask_words_ + mask.size() <= table_words_;
  };
  if (!has_room()) launch();
  PLIMSOLL_CHECK(has_room());
  edits_.add(request, tokens, rule);
  if (!mask.empty()) {
    mask_words_ += mask.size();
    rule.first_mask_word = static_cast<int32_t>(table_words_ - mask_words_);
    executor_.upload_mask(rule.first_mask_word, mask);
  }
  rules_.push_back(rule);
  const std::optional<int32_t> top = request.rules().logprobs;
  const int32_t token = kernels::selected_token(static_cast<int32_t>(uses_.size()));
  add(use, row, top ? kernels::ScoreQuery{token, *top} : kernels::ScoreQuery());
}

void Sampler::score(const Use& use, int32_t row, const kernels::ScoreQuery& query) {
  make_room(false);
  add(use, row, query);
}

void Sampler::reserve(size_t rows) {
  if (uses_.size() + rows <= selections_.size()) return;
  launch();
  collect();
}

void Sampler::make_room(bool selects) {
  reserve(1);
  if (selects == rules_.empty()) launch();
}

void Sampler::add(const Use& use, int32_t row, const kernels::ScoreQuery& query) {
  if (use.chooses) selection_of_[use.sequence] = static_cast<int32_t>(uses_.size());
  uses_.push_back(use);
  rows_.push_back(row);
  queries_.push_back(query);
}

void Sampler::launch() {
  if (rows_.empty()) return;
  const int64_t first = std::ssize(uses_) - std::ssize(rows_);
  const bool scores =
      std::ranges::any_of(queries_, [](const auto& query) { return query.token != kernels::ScoreQuery().token; });
  if (!scores) queries_.clear();
  has_scores_ |= scores;
  fence_ = executor_.sample({first, rows_, rules_, edits_.all(), queries_});
  rows_.clear();
  rules_.clear();
  queries_.clear();
  edits_.clear();
  mask_words_ = 0;
}

bool Sampler::collect() {
  if (uses_.empty()) return false;
  executor_.read_samples(fence_, std::span(selections_).first(uses_.size()),
                         std::span(scores_).first(std::exchange(has_scores_, false) ? uses_.size() : 0));
  for (size_t i = 0; i < uses_.size(); ++i) {
    const Use use = uses_[i];
    if (use.request == kNone) continue;
    if (use.chooses) selection_of_[use.sequence] = kNone;
    receiver_.receive(use, selections_[i], scores_[i]);
  }
  uses_.clear();
  return true;
}

void Sampler::forget(RequestId request) {
  for (Use& use : uses_) {
    if (use.request != request) continue;
    if (std::exchange(use.chooses, false)) selection_of_[use.sequence] = kNone;
    use.request = kNone;
  }
}

std::optional<int32_t> Sampler::selection_of(SequenceId sequence) const {
  return selection_of_[sequence] == kNone ? std::nullopt : std::optional(selection_of_[sequence]);
}

}  // namespace plimsoll
