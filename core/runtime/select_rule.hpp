#pragma once

#include <cstdint>

#include "core/runtime/processed_request.hpp"
#include "core/runtime/random.hpp"

namespace plimsoll {

// For a request's next token, among the first `vocabulary`. It takes one random number, whatever the temperature.
inline kernels::SelectRule next_rule(const TextRules& rules, int32_t vocabulary, Random& random) {
  kernels::SelectRule rule{.temperature = rules.temperature,
                           .uniform = random.uniform(),
                           .min_p = rules.min_p,
                           .top_k = rules.top_k,
                           .top_p = rules.top_p};
  rule.allowed.fill({vocabulary, vocabulary});
  rule.allowed[0].begin = 0;
  return rule;
}

}  // namespace plimsoll
