// A made-up speech model. Its driver makes it say the request's prompt for each window, and reports what it was told.
#include <algorithm>
#include <array>
#include <numeric>
#include <plimsoll/sdk/plugin.hpp>

namespace {

namespace sdk = plimsoll::sdk;

constexpr int64_t kRate = 16'000;
constexpr int32_t kFrames = 100;  // A second.
constexpr int32_t kWidth = 16;
constexpr int32_t kContext = 32;
constexpr int64_t kWorkspaceBytes = 100;

void describe(sdk::Model& model) {
  const int64_t vocabulary = model.config()["vocab_size"].integer(2, 1 << 16);
  const sdk::Weights w = model.weights();
  model.alignment_workspace(kWorkspaceBytes);
  const sdk::Value mel = model.audio_encoder({kRate, 400, 160, 16, kFrames});
  const sdk::Value heard = layer_norm(gelu(conv1d(mel, w["conv"], {kWidth, 3, 1, 1})), w["norm"], 1e-5);
  const sdk::Memory memory = remember(linear(heard, w["k"], kWidth), linear(heard, w["v"], kWidth), 2);

  const sdk::Decoder step = model.decoder({.max_context = kContext, .min_context = kContext});
  const sdk::Value x = embed(step.tokens(), w["tokens"], {vocabulary, kWidth});
  const sdk::Value attended = cross_attention(self_attention(x, x, x, 2), memory);
  alignment_head(attended, 1);
  step.predict(x + attended, w["tokens"], vocabulary);
}

class Parrot {
 public:
  struct Shared {
    Shared(const sdk::Files& /*files*/, const sdk::Vocabulary& tokens)
        : vocabulary(tokens), start(tokens.find("<|startoftranscript|>").value()) {}
    std::span<const int32_t> suppressed() const { return {&start, 1}; }

    sdk::Vocabulary vocabulary;
    int32_t start;
  };

  Parrot(const Shared& shared, const sdk::Attributes& options) : start_(shared.start) {
    const size_t count = shared.vocabulary.encode(options.text("prompt"), script_);
    if (count > script_.size()) throw std::runtime_error("that is too much to repeat");
    order_ = {.prompt = &start_,
              .prompt_length = 1,
              .max_new_tokens = static_cast<int32_t>(count),
              .stop_token = -1,
              .beams = 1,
              .probe_position = -1,
              .keep_attention = options.flag("word_timestamps") ? 1 : 0};
  }

  sdk::Action advance(const sdk::Event& event) {
    switch (event.kind) {
      case PLIMSOLL_WINDOW_READ:
        segment_.start_seconds = static_cast<double>(next_sample_) / kRate;
        next_sample_ += event.window->sample_count;
        segment_.end_seconds = static_cast<double>(next_sample_) / kRate;
        is_last_ = event.window->is_last != 0;
        return sdk::encode();
      case PLIMSOLL_ENCODED:
        return sdk::decode(order_);
      case PLIMSOLL_DECODED:
        return report(*event.decoded);
      default:
        return is_last_ ? sdk::finish("la") : sdk::read(next_sample_);
    }
  }

  void constrain(std::span<const int32_t> generated, sdk::Rule& rule) const noexcept {
    rule.allowed[0] = {script_[generated.size()], script_[generated.size()] + 1};
  }

 private:
  // The word's probability is a quarter of the sum of a row of attention.
  sdk::Action report(const plimsoll_decoded& decoded) {
    std::copy_n(decoded.tokens, decoded.count, said_.begin());
    segment_.tokens = said_.data();
    segment_.token_count = decoded.count;
    segment_.no_speech_probability = 0.5F;
    if (const plimsoll_attention* attention = decoded.attention) {
      if (attention->workspace_bytes < kWorkspaceBytes) throw std::runtime_error("the workspace is too small");
      const float* row = attention->weights(attention->context, 0, 0, 1, kFrames);
      word_ = {0, static_cast<int32_t>(decoded.count), segment_.start_seconds, segment_.end_seconds,
               std::accumulate(row, row + kFrames, 0.0F) / 4};
      segment_.words = &word_;
      segment_.word_count = 1;
    }
    return sdk::emit(segment_);
  }

  int32_t start_;
  std::array<int32_t, kContext - 1> script_{};
  std::array<int32_t, kContext - 1> said_{};
  int64_t next_sample_ = 0;
  bool is_last_ = false;
  plimsoll_decode order_{};
  plimsoll_segment segment_{};
  plimsoll_word word_{};
};

}  // namespace

PLIMSOLL_PLUGIN_WITH_DRIVER(describe, Parrot, "WhisperForConditionalGeneration")
