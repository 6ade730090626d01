#include "core/runtime/logit_edits.hpp"

#include <algorithm>
#include <limits>

#include "core/support/error.hpp"

namespace plimsoll {
namespace {

// The tokens whose logits a row changes, by cause.
struct Causes {
  Causes(const TextRequest& request, std::span<const int32_t> tokens) {
    const TextRules& rules = request.rules();
    const std::span<const int32_t> answer = tokens.subspan(request.prompt().size());
    if (rules.presence_penalty != 0 || rules.frequency_penalty != 0) counted = answer;
    if (rules.repetition_penalty != 1) repeated = tokens;
    if (std::ssize(answer) < rules.min_tokens) banned = request.stop_tokens();
  }

  std::span<const int32_t> counted;
  std::span<const int32_t> repeated;  // If there are any, the counted ones are among them.
  std::span<const int32_t> banned;
};

}  // namespace

size_t LogitEdits::most_with(const TextRequest& request, std::span<const int32_t> tokens) const {
  const Causes causes(request, tokens);
  const size_t most =
      std::max(causes.counted.size(), causes.repeated.size()) + causes.banned.size() + request.biases().size();
  return count_ + std::min(most, edit_of_token_.size());
}

void LogitEdits::add(const TextRequest& request, std::span<const int32_t> tokens, kernels::SelectRule& rule) {
  PLIMSOLL_CHECK(most_with(request, tokens) <= capacity());
  const TextRules& rules = request.rules();
  const Causes causes(request, tokens);
  first_of_row_ = count_;
  for (const int32_t token : causes.counted) {
    const float presence = is_edited(token) ? 0 : rules.presence_penalty;
    edit_for(token).penalty += presence + rules.frequency_penalty;
  }
  for (size_t i = 0; i < causes.repeated.size(); ++i) {
    const bool is_image_mark = causes.repeated[i] < 0;
    edit_for(is_image_mark ? request.prompt()[i] : causes.repeated[i]).repetition = rules.repetition_penalty;
  }
  for (const kernels::LogitEdit& bias : request.biases()) edit_for(bias.token).bias = bias.bias;
  for (const int32_t token : causes.banned) edit_for(token).bias = -std::numeric_limits<float>::infinity();
  rule.first_edit = first_of_row_;
  rule.edit_count = count_ - first_of_row_;
}

bool LogitEdits::is_edited(int32_t token) const {
  if (token >= std::ssize(edit_of_token_)) return false;
  const int32_t index = edit_of_token_[token];
  return index >= first_of_row_ && index < count_ && storage_[index].token == token;
}

kernels::LogitEdit& LogitEdits::edit_for(int32_t token) {
  if (token >= std::ssize(edit_of_token_)) return dropped_;
  if (!is_edited(token)) {
    edit_of_token_[token] = count_;
    storage_[count_++] = {.token = token};
  }
  return storage_[edit_of_token_[token]];
}

}  // namespace plimsoll
