#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#include "core/deployment/deployment.hpp"
#include "core/engine/engine_core.hpp"
#include "core/engine/loader.hpp"
#include "core/settings/command_line.hpp"
#include "kernels/device_fault.hpp"
#include "kernels/forwarding_device.hpp"
#include "tests/core/engine/patient_waiter.hpp"
#include "tests/support/scratch_folder.hpp"

namespace plimsoll {
namespace {

using testing::await;
using testing::message_of;
using testing::PatientWaiter;

enum class Loading { quick, slow, damaged, faulty };

struct Controls {
  std::atomic<Loading> loading = Loading::quick;
  std::atomic<int> loaded_pieces = 0;
  std::atomic<int> callers = 0;
};

class WatchedDevice final : public kernels::ForwardingDevice {
 public:
  WatchedDevice(std::unique_ptr<kernels::Device> inner, Controls& controls)
      : ForwardingDevice(std::move(inner)), controls_(controls) {}

  void load_rows(const kernels::Matrix& matrix, int64_t first_row, std::span<const float> values) override {
    if (controls_.loading == Loading::damaged) throw std::runtime_error("a tensor is damaged");
    if (controls_.loading == Loading::faulty) throw kernels::DeviceFault("the device fell off the bus");
    EXPECT_EQ(++controls_.callers, 1);
    if (controls_.loading == Loading::slow) std::this_thread::sleep_for(std::chrono::milliseconds(25));
    ForwardingDevice::load_rows(matrix, first_row, values);
    ++controls_.loaded_pieces;
    --controls_.callers;
  }

  void run(const kernels::Op& op, kernels::Address workspace) override {
    EXPECT_EQ(++controls_.callers, 1);
    ForwardingDevice::run(op, workspace);
    --controls_.callers;
  }

 private:
  Controls& controls_;
};

enum Model : size_t { kAlways, kFirst, kSecond };

// Three models with the same random weights. The region holds one of the two that are on demand.
struct Rig {
  explicit Rig(const std::string& keys = "") : deployment(settings(keys)) {
    deployment.make_plan();
    deployment.circumstances.budget_bytes = deployment.plan.minimum_bytes;
    deployment.plan_or_refuse();
    const auto wrap = [this](std::unique_ptr<kernels::Device> device) {
      return std::make_unique<WatchedDevice>(std::move(device), controls);
    };
    engine.emplace(deployment, Startup{.wrap_device = wrap});
    pieces_of_a_model = controls.loaded_pieces.exchange(0) / 3;
  }

  Settings settings(const std::string& keys) const {
    folder.write("model/config.json", R"({"architectures": ["LlamaForCausalLM"], "hidden_size": 32, "vocab_size": 300,
      "intermediate_size": 64, "num_hidden_layers": 12, "num_attention_heads": 2, "max_position_embeddings": 512})");
    const std::vector<std::string> arguments{"--config", folder.write("three.yaml", keys + R"(
load-format: dummy
threads: 1
models:
  - {model: ./model, served-model-name: always}
  - {model: ./model, served-model-name: first, on-demand: true}
  - {model: ./model, served-model-name: second, on-demand: true}
)")};
    return std::get<Settings>(parse_command_line(arguments));
  }

  // It pauses whenever four of its tokens are unread.
  std::unique_ptr<Generation> stream(Model model, int32_t tokens, Deadline deadline = Deadline::max()) {
    const Request request{.prompt = std::vector<int32_t>(40, 7),
                          .sampling = {.temperature = 1, .seed = 1},
                          .max_tokens = tokens,
                          .ignore_eos = true,
                          .max_unread_tokens = 4};
    return engine->models()[model].get().generate({1, [&](size_t) -> const Request& { return request; }, true},
                                                  {waiter, deadline});
  }

  ModelStatistics statistics(Model model) const { return engine->models()[model].get().statistics(); }

  testing::ScratchFolder folder;
  Controls controls;
  PatientWaiter waiter;
  Deployment deployment;
  std::optional<EngineCore> engine;
  int pieces_of_a_model = 0;
};

std::vector<int32_t> tokens_of(const std::unique_ptr<Generation>& generation) {
  std::vector<int32_t> tokens;
  while (const std::optional<Generation::News> news = generation->next()) {
    tokens.insert(tokens.end(), news->update.tokens.begin(), news->update.tokens.end());
  }
  return tokens;
}

TEST(ModelRegion, AStreamGoesOnThroughALoadThatOutlastsBothTimeouts) {
  Rig rig("step-timeout: 1.5");
  const std::vector<int32_t> expected = tokens_of(rig.stream(kAlways, 8));
  ASSERT_GT(rig.pieces_of_a_model, 80);  // Two seconds.
  rig.controls.loading = Loading::slow;
  const std::unique_ptr<Generation> waiting = rig.stream(kFirst, 8, Clock::now());
  await([&] { return rig.controls.loaded_pieces > 0; });
  EXPECT_EQ(tokens_of(rig.stream(kAlways, 8)), expected);
  EXPECT_LT(rig.controls.loaded_pieces, rig.pieces_of_a_model);
  while (!rig.statistics(kFirst).is_resident) {
    ASSERT_EQ(rig.engine->check_for_fault(), "");
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_EQ(tokens_of(waiting), expected);
}

TEST(ModelRegion, AProgramThatWaitsForItsOwnUnreadStreamIsRefused) {
  Rig rig("idle-timeout: 0.1");
  const std::unique_ptr<Generation> unread = rig.stream(kFirst, 30);
  await([&] { return rig.statistics(kFirst).generated_tokens > 0; });
  EXPECT_EQ(message_of<Refusal>([&] { tokens_of(rig.stream(kSecond, 30)); }),
            "second is busy: it shares its memory with first, and waits for a request there that nobody reads");
  const std::vector<int32_t> tokens = tokens_of(unread);
  EXPECT_EQ(tokens_of(rig.stream(kSecond, 30)), tokens);
  EXPECT_FALSE(rig.statistics(kFirst).is_resident);
}

TEST(ModelRegion, StoppingInMidLoadCancelsTheRequestAndCutsTheLoadShort) {
  Rig rig;
  rig.controls.loading = Loading::slow;
  std::unique_ptr<Generation> waiting = rig.stream(kFirst, 8);
  await([&] { return rig.controls.loaded_pieces > 0; });
  rig.engine->stop_requests();
  EXPECT_EQ(message_of<Refusal>([&] { tokens_of(waiting); }), "the server is shutting down");
  waiting.reset();
  rig.engine.reset();
  EXPECT_LT(rig.controls.loaded_pieces, rig.pieces_of_a_model);
}

TEST(ModelRegion, ALoadGoesOnWhenItsClientLeaves) {
  Rig rig;
  rig.controls.loading = Loading::slow;
  std::unique_ptr<Generation> waiting = rig.stream(kFirst, 8);
  await([&] { return rig.controls.loaded_pieces > 0; });
  waiting->close();
  waiting.reset();
  EXPECT_FALSE(rig.statistics(kFirst).is_resident);
  EXPECT_EQ(rig.statistics(kFirst).ledger_reserved_bytes, 0);
  EXPECT_EQ(rig.statistics(kFirst).waiting_requests, 0);
  rig.controls.loading = Loading::quick;
  await([&] { return rig.statistics(kFirst).is_resident; });
}

TEST(ModelRegion, AFailedLoadFailsItsOwnRequestsAndADeviceFaultFailsAll) {
  Rig rig;
  rig.controls.loading = Loading::damaged;
  EXPECT_EQ(message_of<Refusal>([&] { tokens_of(rig.stream(kFirst, 8)); }),
            "first cannot be loaded: a tensor is damaged");
  rig.controls.loading = Loading::quick;
  const std::vector<int32_t> expected = tokens_of(rig.stream(kAlways, 8));
  EXPECT_EQ(tokens_of(rig.stream(kFirst, 8)), expected);
  EXPECT_EQ(rig.statistics(kFirst).loads, 1);

  rig.controls.loading = Loading::faulty;
  const std::string fault = "the engine has failed: the device fell off the bus";
  EXPECT_EQ(message_of<Refusal>([&] { tokens_of(rig.stream(kSecond, 8)); }), fault);
  EXPECT_EQ(rig.engine->check_for_fault(), fault);
}

TEST(Loader, ATurnEndsThoughTheDiskDoesNotAnswer) {
  std::latch disk(1);
  Loader loader({});
  loader.start([&] {
    disk.wait();
    loader.wait_for_turn();
  });
  for (int turn = 0; turn < 4; ++turn) EXPECT_FALSE(loader.give_turn(0.001));
  EXPECT_DOUBLE_EQ(loader.stalled_seconds(), 0.004);
  disk.count_down();
  await([&] { return loader.give_turn(1); });
  EXPECT_EQ(loader.stalled_seconds(), 0);
}

}  // namespace
}  // namespace plimsoll
