#include "core/api/generation_defaults.hpp"

#include <limits>
#include <string>

#include "core/api/request_checks.hpp"
#include "core/sdk/config.hpp"
#include "core/support/request_limits.hpp"

namespace plimsoll {
namespace {

constexpr const char* kGenerationFile = "generation_config.json";
constexpr int32_t kMaxInteger = std::numeric_limits<int32_t>::max();

// One id or a list. An id outside the vocabulary, which a default may well be, can never be chosen and is left out.
std::vector<int32_t> read_eos_tokens(const plimsoll_files& files, const char* file, int64_t vocabulary) {
  const sdk::Config ids = sdk::Config(files, file)["eos_token_id"];
  std::vector<int32_t> tokens;
  const auto add = [&](const sdk::Config& id) {
    const int64_t token = id.integer(-1, kMaxInteger);
    if (token >= 0 && token < vocabulary) tokens.push_back(static_cast<int32_t>(token));
  };
  if (files.lookup(files.context, file, "/eos_token_id").kind == PLIMSOLL_LIST) {
    // The tokenizer may add one.
    if (ids.length() >= kMaxStopTokens) ids.reject("must have fewer than " + std::to_string(kMaxStopTokens) + " ids");
    for (int64_t i = 0; i < ids.length(); ++i) add(ids[i]);
  } else if (ids.present()) {
    add(ids);
  }
  return tokens;
}

}  // namespace

GenerationDefaults read_generation_defaults(ConfigFiles& files, int64_t vocabulary) {
  GenerationDefaults defaults;
  files.serve([&] {
    const sdk::Config config(files.table(), kGenerationFile);
    const auto real = [&](const SamplingRange& range) -> std::optional<float> {
      if (!config[range.name].present()) return std::nullopt;
      return static_cast<float>(config[range.name].real(range.least, range.most));
    };
    const auto integer = [&](const char* key, int64_t least) -> std::optional<int32_t> {
      if (!config[key].present()) return std::nullopt;
      return static_cast<int32_t>(config[key].integer(least, kMaxInteger));
    };
    defaults.sampling.temperature = real(kTemperature);
    defaults.sampling.top_k = integer("top_k", -1);
    defaults.sampling.top_p = real(kTopP);
    defaults.sampling.min_p = real(kMinP);
    defaults.sampling.repetition_penalty = real(kRepetitionPenalty);
    defaults.samples = config["do_sample"].flag_or(false);
    defaults.max_tokens = integer("max_new_tokens", 1);
    defaults.eos_tokens = read_eos_tokens(files.table(), kGenerationFile, vocabulary);
    if (defaults.eos_tokens.empty()) defaults.eos_tokens = read_eos_tokens(files.table(), "config.json", vocabulary);
  });
  return defaults;
}

}  // namespace plimsoll
