// All that one request for text holds, from its admission until its reader lets go: one arena, priced beforehand.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include <plimsoll/request.hpp>
#include "core/memory/host_arena.hpp"
#include "core/memory/host_layout.hpp"
#include "core/runtime/processed_request.hpp"
#include "core/runtime/prompt_images.hpp"
#include "core/runtime/random.hpp"
#include "core/schedule/scheduler.hpp"

namespace plimsoll {

class ChoiceMasks;

class TextRequest {
 public:
  struct Choice {
    std::span<int32_t> tokens;  // The prompt, with the marks of its images, then room for the answer.
    std::span<TokenScore> scores;
    std::span<char> unread_text;
    std::optional<text::TextStream> text;
    Random random;
    SequenceId sequence = 0;
    int32_t generated = 0;
    int32_t read_tokens = 0;
    int32_t thought_tokens = 0;  // That came before its constraint began.
    size_t unread_bytes = 0;
    Finish finish = Finish::not_yet;
    bool has_news = false;
    bool awaits_token = false;  // One has been chosen on the device, and not collected.
    uint32_t unread_thought_bytes = 0;
  };

  // Its images are priced apart.
  static int64_t price_bytes(const ProcessedRequest& processed);

  // Throws BudgetError when the system refuses the memory.
  TextRequest(const ProcessedRequest& processed, std::unique_ptr<PromptImages> held_images);
  ~TextRequest();

  const TextRules& rules() const { return rules_; }
  std::span<Choice> choices() const { return parts_.choices; }
  std::span<const int32_t> prompt() const { return parts_.prompt; }
  std::span<const int32_t> tokens_of(const Choice& choice) const {
    return choice.tokens.first(parts_.prompt.size() + choice.generated);
  }
  std::span<const kernels::LogitEdit> biases() const { return parts_.biases; }
  std::span<const int32_t> stop_tokens() const { return parts_.stop_tokens; }
  ChoiceMasks* masks() const { return masks_.get(); }  // Null without a constraint.
  Usage usage() const;

  // The engine's side.
  void note_first_position(int32_t position);
  // The prompt's rows from this one to the last but one have yet to go to the sampler.
  int32_t first_unscored_row() const;
  int32_t take_unscored_row() { return sent_rows_++; }
  bool awaits_prompt_scores() const { return scored_rows_ < sent_rows_; }
  void add_prompt_scores(const kernels::Scores& scores);
  // With masks, a choice that has all its tokens is left open: only the next mask tells whether it was cut.
  void add_token(Choice& choice, int32_t token, const kernels::Scores& scores, bool is_thought = false);
  void end(Choice& choice, Finish finish);
  bool is_finished() const { return open_choices_ == 0; }
  // One more token, after any that is awaited, might not find room.
  bool is_reader_behind() const;
  // How many more tokens the choice may have before its reader takes them, unless their text runs out of room first.
  int32_t room_tokens(const Choice& choice) const;
  void allow_unread_tokens(int32_t tokens) { rules_.max_unread_tokens = tokens; }

  // The reader's side. Updates may be taken during a step, and the prompt's scores read once one has been.
  std::optional<Update> take_update();
  // The updates of a choice that have been taken, again, a token at a time. Before the end, only with reader_bytes.
  void replay(int32_t index, const std::function<void(const Update&)>& sink);
  Logprobs prompt_logprobs() const;
  std::span<char> reader_storage() const { return parts_.reader_storage; }

  std::optional<RequestId> id;           // While it is in the scheduler.
  std::unique_ptr<PromptImages> images;  // If it has any, until it leaves the scheduler.
  bool has_begun = false;                // It has had a step.
  bool has_forked = false;
  std::optional<Error> failure;

 private:
  struct Parts {
    std::span<Choice> choices;
    std::span<int32_t> prompt;
    std::span<kernels::LogitEdit> biases;
    std::span<int32_t> stop_tokens;
    std::span<TokenScore> prompt_scores;
    std::span<char> read_text;  // The reader's own copy, as another thread may go on to write a choice's.
    std::span<char> reader_storage;
    std::span<char> replayed_text;
    std::optional<text::TextStream> replay_stream;  // For while a choice's own is in use.
    size_t piece_bytes = 0;
    int64_t arena_bytes = 0;
  };

  static Parts lay_out(const ProcessedRequest& processed, std::byte* base);
  bool is_stop(int32_t token) const;
  std::string_view spell(Choice& choice, int32_t position) const;
  void close(Choice& choice, Finish finish);
  Update update_of(const Choice& choice, size_t index, size_t first, size_t count, std::string_view text,
                   size_t thought_bytes) const;

  mutable std::mutex choices_mutex_;
  TextRules rules_;
  Usage usage_;
  HostArena arena_;
  Parts parts_;
  std::unique_ptr<ChoiceMasks> masks_;
  int32_t open_choices_;
  int32_t sent_rows_ = 0;
  int32_t scored_rows_ = 0;
  bool has_run_ = false;
  size_t next_to_read_ = 0;
};

}  // namespace plimsoll
