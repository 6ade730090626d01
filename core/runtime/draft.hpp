#pragma once

#include <cstdint>
#include <span>

#include "core/runtime/text_request.hpp"

namespace plimsoll {

// The guesses of one choice's next tokens. They lie in its room for those.
struct Draft {
  std::span<const int32_t> known() const { return request->tokens_of(*choice); }
  std::span<int32_t> room() const { return choice->tokens.subspan(known().size(), wanted); }

  const TextRequest* request = nullptr;
  const TextRequest::Choice* choice = nullptr;
  int32_t wanted = 0;
  int32_t tokens = 0;  // That have been guessed.
};

}  // namespace plimsoll
