#include "core/settings/options.hpp"
#include "core/support/bytes.hpp"
#include "tests/core/settings/command_line_fixture.hpp"

namespace plimsoll {
namespace {

using Sizes = std::vector<int64_t>;
using GpuKeys = CommandLine;

TEST_F(GpuKeys, GpusAreASizeACountOfThemOrAList) {
  EXPECT_EQ(parse(words_of("plan --gpus 24GiB")).planned_gpu_bytes, Sizes{24 * kGiB});
  EXPECT_EQ(parse(words_of("plan --gpus 4x8GiB")).planned_gpu_bytes, Sizes(4, 8 * kGiB));
  EXPECT_EQ(parse({"plan", "--gpus", "2 X 8 GiB, 12G"}).planned_gpu_bytes, (Sizes{8 * kGiB, 8 * kGiB, 12 * kGiB}));
  for (const char* wrong : {"4", "4x8", "0x8GiB", "x8GiB", "4x", "65x8GiB", "64x8GiB,8GiB", "8GiB,", "all"}) {
    EXPECT_TRUE(contains(refusal({"plan", "--gpus", wrong}), "--gpus: ")) << wrong;
  }
}

TEST_F(GpuKeys, AllPlannedGpusAreUsedUnlessTheirNumberIsGiven) {
  const Settings all = parse({"plan", "--gpus=4x8GiB", "--config", config("models: [{model: a}, {model: b}]")});
  EXPECT_EQ(all.notices, Strings{"this plan is for all 4 GPUs; to run it, give --tensor-parallel-size 4"});
  EXPECT_EQ(all.models.at(1).tensor_parallel_size, 4);

  const Settings two = parse(words_of("plan --gpus 4x8GiB -tp 2"));
  EXPECT_TRUE(two.planned_gpu_bytes.size() == 2 && two.notices.empty());
  EXPECT_EQ(refusal(words_of("plan --gpus 2x8GiB -tp 4")), "--tensor-parallel-size: 4 needs 4 GPUs, but --gpus has 2");
}

TEST_F(GpuKeys, OnlyAPlanIsForGpusThatAreNotHere) {
  const std::string file = config("gpus: 4x8GiB");
  for (const char* command : {"serve", "profile", "bench"}) {
    EXPECT_TRUE(contains(refusal({command, "--gpus", "8GiB"}), "--gpus is only for `engine plan`"));
    const Settings settings = parse({command, "--config", file});
    EXPECT_TRUE(settings.planned_gpu_bytes.empty() && settings.tensor_parallel_size == 1);
  }
  EXPECT_TRUE(parse({"plan", "--config", file, "--device", "cpu"}).planned_gpu_bytes.empty());
  EXPECT_EQ(refusal(words_of("plan --gpus 8GiB --device cpu")), "--gpus cannot go with --device cpu");
}

TEST_F(GpuKeys, AllModelsOfAProcessShareOneDevice) {
  for (const std::string key : {"device: cpu", "tensor-parallel-size: 2", "gpu-memory: 1GiB", "enforce-eager: true"}) {
    EXPECT_TRUE(contains(yaml_refusal("models: [{model: a, " + key + "}]"), key.substr(0, key.find(':'))));
  }
}

TEST_F(GpuKeys, OffloadingIsInGibibytesOrAutomaticAndEachModelsOwn) {
  EXPECT_EQ(parse(words_of("serve")).cpu_offload_bytes, 0);
  EXPECT_EQ(parse(words_of("serve --cpu-offload-gb 1.5")).cpu_offload_bytes, 1536 * kMiB);
  const Settings two =
      parse({"serve", "--config", config("cpu-offload-gb: auto\nmodels: [{model: a}, {model: b, cpu_offload_gb: 0}]")});
  EXPECT_FALSE(two.models.at(0).cpu_offload_bytes);
  EXPECT_EQ(two.models.at(1).cpu_offload_bytes, 0);
  using Options = std::vector<std::pair<std::string, std::string>>;
  EXPECT_FALSE(settings_from_options("m", Options{{"cpu-offload-gb", "auto"}}).cpu_offload_bytes);
}

TEST_F(GpuKeys, TheLibraryTakesThoseOfARun) {
  using Options = std::vector<std::pair<std::string, std::string>>;
  const Settings settings = settings_from_options("m", Options{{"gpu_memory", "2GiB"}, {"tensor-parallel-size", "2"}});
  EXPECT_TRUE(settings.gpu_memory_bytes == 2 * kGiB && settings.tensor_parallel_size == 2);
  EXPECT_THROW(settings_from_options("m", Options{{"gpus", "8GiB"}}), UsageError);
  EXPECT_THROW(settings_from_options("m", Options{{"device", "cpu"}, {"tensor-parallel-size", "2"}}), UsageError);
}

}  // namespace
}  // namespace plimsoll
