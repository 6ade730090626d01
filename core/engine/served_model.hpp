// A loaded model, as its clients use it. Every call may come from any number of threads.
//
// Whatever waits throws Abandoned when its client goes, and Refusal for the rest: `busy` when there was no room in
// time, `cancelled` when the engine stops, and `failed` when it breaks down.
#pragma once

#include <functional>
#include <memory>
#include <plimsoll/kinds.hpp>
#include <span>
#include <string>
#include <string_view>

#include "core/engine/embeddings.hpp"
#include "core/engine/generation.hpp"
#include "core/engine/statistics.hpp"
#include "core/engine/transcription.hpp"
#include "core/request/request_checks.hpp"
#include "core/settings/settings.hpp"

namespace plimsoll {

class InputProcessor;
class PlannedModel;
namespace audio {
class AudioInput;
}
namespace text {
class Tokenizer;
}

struct Batch {
  size_t prompts = 1;
  // May be called more than once for a prompt, and on another thread. The result is used until the next call. The
  // constraint and the cache's salt are the same for all, and last until they are admitted.
  std::function<const Request&(size_t prompt)> request;
  bool is_streamed = false;
  bool is_interactive = is_streamed;  // As in Request.
  bool is_on_demand = false;          // It asks for steps only while its client waits for news.
  // Room in each prompt's memory for a reader that repeats itself. With any, a stream may be replayed too.
  int64_t reader_bytes = 0;
};

class ServedModel {
 public:
  explicit ServedModel(PlannedModel& model, const std::string* adapter = nullptr);
  virtual ~ServedModel() = default;

  const std::string& name() const { return adapter_ != nullptr ? *adapter_ : settings.served_names.front(); }
  // One for each of `lora-modules`: this model under the adapter's name.
  virtual std::span<const std::unique_ptr<ServedModel>> adapters() const { return {}; }
  // For Request::adapter. Empty unless this is one of those.
  std::string_view adapter() const { return adapter_ != nullptr ? *adapter_ : std::string_view(); }
  // As far as the plan has room for it.
  bool takes(InputKind kind) const;
  bool gives(OutputKind kind) const;
  // Whether the plan has word timestamps.
  bool times_words() const;
  int64_t max_model_len() const;
  int64_t vocabulary() const;
  // Of its vectors; 1 for scores, and 0 for anything else.
  int64_t dimensions() const;
  // Null for a model with random weights and no tokenizer.json.
  virtual const text::Tokenizer* tokenizer() const = 0;
  // Never waits for a step.
  virtual ModelStatistics statistics() const = 0;

  // Each kind of request is refused by a model that gives something else.

  // Admits all of the prompts or none. Nothing of the batch is needed after this.
  virtual std::unique_ptr<Generation> generate(const Batch& batch, const Client& client);
  // The prompt's tokens, with its images' placeholders, even if the context cannot hold them. They last during `use`.
  virtual void tokenize(const Request& request, const Client& client,
                        const std::function<void(std::span<const int32_t>)>& use);
  // Null unless it takes text.
  virtual const InputProcessor* input_processor() const { return nullptr; }

  // A file that is no audio and a language that the model lacks are `invalid_request`; an index too long, `too_large`.
  // `inspected`, if there is one, stands for the request's path.
  virtual std::unique_ptr<Transcription> transcribe(const TranscriptionRequest& request, const Client& client,
                                                    audio::AudioInput* inspected);

  // For a model that gives vectors or scores. Checks and tokenizes every input first, and admits all or none.
  virtual std::unique_ptr<Embeddings> embed(const EmbeddingRequest& request, const Client& client);

  const Settings& settings;

 protected:
  PlannedModel& model_;

 private:
  const std::string* adapter_;
};

using ServedModels = std::span<const std::reference_wrapper<ServedModel>>;

}  // namespace plimsoll
