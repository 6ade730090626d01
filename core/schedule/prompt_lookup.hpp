// Guesses how a sequence goes on, from where its last tokens stood before. It knows only integers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace plimsoll {

// All sequences share one table of n-grams, in which a newer entry replaces an older. Each is checked against the
// tokens when it is used, so the table is never cleared, and a token costs the same however long the context is.
class PromptLookup {
 public:
  // Where one sequence is. A new one starts from the default.
  class Cursor {
   public:
    // The tokens before this position match the last ones, so what follows them is the guess.
    int32_t source() const { return source_; }
    // That the guess at `depth` is right, if those before it are.
    float chance(int32_t depth) const { return matched_ == 0 ? 0 : chances_[grade_of(matched_ + depth)]; }

   private:
    friend PromptLookup;
    static size_t grade_of(int32_t matched);

    int32_t seen_ = 0;
    int32_t source_ = 0;
    int32_t matched_ = 0;
    // By the length of the match. They start as in chat, and follow this sequence's guesses, drafted or not.
    std::array<float, 7> chances_{0.15F, 0.3F, 0.45F, 0.65F, 0.8F, 0.9F, 0.95F};
  };

  static int64_t memory_bytes(int64_t tokens) { return entries_for(tokens) * int64_t{sizeof(int32_t)}; }

  // For about so many tokens at once, and matches of at least `least` tokens. N-grams have up to `most`.
  PromptLookup(int64_t tokens, int32_t least, int32_t most);

  // `tokens` are all that the sequence has, and start with those of the last call.
  void advance(Cursor& cursor, int32_t sequence, std::span<const int32_t> tokens, int32_t prompt_tokens);

 private:
  static int64_t entries_for(int64_t tokens);
  // Enters the n-grams that end `tokens`, and visits where each ended before.
  template <class Visit>
  void enter(int32_t sequence, std::span<const int32_t> tokens, Visit visit);

  std::array<int32_t, 3> sizes_;  // In rising order.
  std::vector<int32_t> ends_;
};

}  // namespace plimsoll
