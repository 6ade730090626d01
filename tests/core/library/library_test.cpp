#include <gtest/gtest.h>

#include <thread>

#include "core/library/engine_state.hpp"
#include "core/settings/options.hpp"
#include "tests/support/scratch_folder.hpp"

namespace plimsoll {
namespace {

constexpr std::string_view kConfig = R"({"architectures": ["LlamaForCausalLM"], "vocab_size": 20, "hidden_size": 32,
    "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 320})";

class Rig {
 public:
  explicit Rig(Options options = {}) {
    folder_.write("config.json", kConfig);
    options.emplace_back("load-format", "dummy");
    auto deployment = std::make_shared<Deployment>(settings_from_options(folder_.path().string(), options));
    deployment->plan_or_refuse();
    state_ = start_engine(std::move(deployment));
  }

  Stream submit(const Request& request) const { return Engine(state_).submit(request); }
  int64_t reserved_bytes() const { return state_->model->statistics().ledger_reserved_bytes; }

 private:
  testing::ScratchFolder folder_;
  std::shared_ptr<Engine::State> state_;
};

Request request_of(uint64_t seed, int32_t prompt_tokens, int32_t max_tokens) {
  return {.prompt = std::vector<int32_t>(prompt_tokens, static_cast<int32_t>(seed % 20)),
          .sampling = {.temperature = 1, .seed = seed},
          .max_tokens = max_tokens,
          .logprobs = 20};
}

std::vector<int32_t> read_all(Stream& stream) {
  std::vector<int32_t> tokens;
  while (const std::optional<Update> update = stream.next()) {
    tokens.insert(tokens.end(), update->tokens.begin(), update->tokens.end());
  }
  EXPECT_EQ(stream.error().value_or(Error()).message, "");
  return tokens;
}

std::vector<int32_t> answer(const Rig& rig, const Request& request) {
  Stream stream = rig.submit(request);
  return read_all(stream);
}

TEST(Library, ACancelledRequestStopsAndGivesEverythingBack) {
  const Rig rig(Options{{"max-num-seqs", "1"}});
  {
    Stream cancelled = rig.submit(request_of(1, 10, 300));
    Stream waiting = rig.submit(request_of(2, 10, 10));
    ASSERT_TRUE(cancelled.next());
    cancelled.cancel();
    EXPECT_EQ(read_all(waiting).size(), 10);
    EXPECT_FALSE(cancelled.next());
    EXPECT_EQ(cancelled.error().value_or(Error()).code, Error::Code::cancelled);
    EXPECT_EQ(cancelled.usage().generated_tokens, 1);
    EXPECT_GT(rig.reserved_bytes(), 0);
  }
  EXPECT_EQ(rig.reserved_bytes(), 0);
}

TEST(Library, WhatCanNeverFitIsToldFromWhatMustWait) {
  const Rig rig(Options{{"grammar-memory", "1MiB"}});  // Any request may use that room.
  const auto code = [](const Stream& stream) { return stream.error().value_or(Error()).code; };
  Request large = request_of(1, 10, 310);
  large.choices = 128;
  EXPECT_EQ(code(rig.submit(large)), Error::Code::too_large);
  EXPECT_EQ(code(rig.submit(request_of(1, 320, 1))), Error::Code::context_length_exceeded);

  // The first fills the ledger, and the second the queue.
  Request many = request_of(1, 1, 1);
  many.choices = 100;
  for (const Request& request : {request_of(1, 10, 310), many}) {
    std::vector<Stream> held;
    while (held.empty() || !held.back().error()) held.push_back(rig.submit(request));
    EXPECT_EQ(code(held.back()), Error::Code::busy);
    held.erase(held.begin());
    EXPECT_EQ(answer(rig, request).size(), request.choices * request.max_tokens.value_or(0));
  }
  EXPECT_EQ(rig.reserved_bytes(), 0);
}

TEST(Library, ThreadsShareAnEngine) {
  const Rig rig(Options{{"max-num-seqs", "3"}});
  std::vector<std::vector<int32_t>> answers(6);
  Stream endless = rig.submit(request_of(99, 1, 319));
  {
    std::vector<std::jthread> threads;
    threads.emplace_back([&] {
      while (endless.next()) {
      }
    });
    for (size_t i = 0; i < answers.size(); ++i) {
      threads.emplace_back([&, i] { answers[i] = answer(rig, request_of(i, 40, 50)); });
    }
    endless.cancel();
  }
  for (size_t i = 0; i < answers.size(); ++i) EXPECT_EQ(answers[i], answer(rig, request_of(i, 40, 50)));
}

TEST(Library, AFinishedStreamLeavesTheQueue) {
  const Rig rig;
  Request many = request_of(1, 1, 1);
  many.choices = 100;
  many.logprobs.reset();
  std::vector<Stream> kept;
  while (kept.size() < 15) EXPECT_EQ(read_all(kept.emplace_back(rig.submit(many))).size(), 100);
}

TEST(Library, ALoneReaderGetsAStepAtATime) {
  const Rig rig(Options{{"speculative-config", "method=none"}});
  Stream stream = rig.submit(request_of(1, 10, 200));
  for (int64_t read = 1; const std::optional<Update> update = stream.next(); ++read) {
    ASSERT_EQ(update->tokens.size(), 1);
    ASSERT_EQ(stream.usage().generated_tokens, read);
  }
  stream.cancel();
  EXPECT_FALSE(stream.error());
}

TEST(Library, TheModelsOfAFileShareOnePlanAndOutliveTheirEngine) {
  const testing::ScratchFolder folder;
  folder.write("model/config.json", kConfig);
  const std::string file = folder.write("two.yaml", R"(
port: 9
host-memory: 1GiB
models:
  - {model: ./model, served-model-name: a}
  - {model: ./model, served-model-name: [b, c], max-model-len: 64}
)");
  std::optional<Engine> engine = Engine::load_config(file, {{"load-format", "dummy"}});
  EXPECT_EQ(engine->model_names(), (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(engine->max_model_len(), 320);
  EXPECT_EQ(engine->model("c").max_model_len(), 64);
  EXPECT_EQ(engine->model("c").planned_bytes(), engine->planned_bytes());
  EXPECT_THROW(engine->model("d"), UsageError);
  EXPECT_TRUE(engine->takes(InputKind::text) && engine->gives(OutputKind::text));
  EXPECT_FALSE(engine->takes(InputKind::audio) || engine->gives(OutputKind::transcript));

  TranscriptStream refused = engine->transcribe({.path = "talk.wav"});
  EXPECT_FALSE(refused.next());
  EXPECT_EQ(refused.error().value_or(Error()).message, "the model a does not transcribe audio");

  Stream first = engine->submit(request_of(1, 10, 20));
  Stream second = engine->model("b").submit(request_of(1, 10, 20));
  engine.reset();
  const std::vector<int32_t> tokens = read_all(second);
  EXPECT_EQ(tokens.size(), 20);
  EXPECT_EQ(read_all(first), tokens);
}

}  // namespace
}  // namespace plimsoll
