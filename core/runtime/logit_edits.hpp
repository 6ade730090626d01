#pragma once

#include <cstdint>
#include <span>

#include "core/runtime/text_request.hpp"

namespace plimsoll {

// The penalties, biases and bans of the rows that are sampled together. They are worked out from a choice's tokens at
// each step, so a request needs no table of the vocabulary's size.
class LogitEdits {
 public:
  LogitEdits(std::span<kernels::LogitEdit> storage, std::span<int32_t> edit_of_token)
      : storage_(storage), edit_of_token_(edit_of_token) {}

  // The most that there are once the row is added. If there are none yet, it is within `capacity`.
  // `tokens` are those before the row's: the prompt, the answer so far, and any of a draft.
  size_t most_with(const TextRequest& request, std::span<const int32_t> tokens) const;
  size_t capacity() const { return storage_.size(); }
  // Adds a row's edits, and points `rule` at them.
  void add(const TextRequest& request, std::span<const int32_t> tokens, kernels::SelectRule& rule);

  std::span<const kernels::LogitEdit> all() const { return storage_.first(count_); }
  void clear() { count_ = 0; }

 private:
  bool is_edited(int32_t token) const;
  kernels::LogitEdit& edit_for(int32_t token);

  std::span<kernels::LogitEdit> storage_;
  std::span<int32_t> edit_of_token_;  // Never cleared: an entry counts only if its edit is this row's, of this token.
  kernels::LogitEdit dropped_;        // For a token that a draft model's vocabulary is too short for.
  int32_t first_of_row_ = 0;
  int32_t count_ = 0;
};

}  // namespace plimsoll
