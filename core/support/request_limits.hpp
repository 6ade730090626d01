// The limits on a request, for flags, routes and the library alike. The plan's sizes rest on them.
#pragma once

#include <cstdint>
#include <string_view>

namespace plimsoll {

inline constexpr int32_t kMaxSequencesPerRequest = 128;
inline constexpr int32_t kMaxBeams = 16;
inline constexpr int32_t kMaxDraftTokens = 15;  // With its own row, a sequence fills a CPU's tile of logits.
inline constexpr int64_t kMaxLogprobs = 20;
inline constexpr int64_t kMaxLogitBiases = 1024;
inline constexpr int64_t kMaxStopTokens = 256;  // Of a request, and again of a model.
inline constexpr int64_t kMaxStopStrings = 64;
inline constexpr int64_t kMaxStopStringBytes = 1024;
inline constexpr int64_t kMaxEmbeddingInputs = 16'384;

struct SamplingRange {
  std::string_view name;
  double least;
  double most;
};

inline constexpr SamplingRange kTemperature{"temperature", 0, 100};
inline constexpr SamplingRange kTopP{"top_p", 0, 1};
inline constexpr SamplingRange kMinP{"min_p", 0, 1};
inline constexpr SamplingRange kRepetitionPenalty{"repetition_penalty", 1e-3, 100};
inline constexpr SamplingRange kPresencePenalty{"presence_penalty", -2, 2};
inline constexpr SamplingRange kFrequencyPenalty{"frequency_penalty", -2, 2};
inline constexpr SamplingRange kLogitBias{"a value of logit_bias", -100, 100};

}  // namespace plimsoll
