// From a model's description and a budget to a plan. Pure: it touches no weight, device or file.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/graph/model_spec.hpp"
#include "core/memory/capacity.hpp"
#include "core/memory/carver.hpp"
#include "core/memory/gpu_budget.hpp"
#include "core/settings/settings.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

// The source of a budget that the user gave.
inline constexpr std::string_view kExplicitBudget = "host-memory";

// Code, libraries, the main stack, settings and parsed configs.
inline constexpr int64_t kProgramBytes = 8 * kMiB;

// A request for text that is known to be the only one.
struct OnlyRequest {
  int64_t prompt_tokens = 0;
  int64_t new_tokens = 0;  // At most.
  int64_t least_new_tokens = 0;
  bool scores_prompt = false;
  int64_t text_context = 0;  // For PromptBuilder: one under which it takes the prompt's text.
  int64_t item_tokens = 0;   // Of its largest item, if it has images.
  int64_t item_bound = 0;    // That they are arranged under.
  int64_t image_work_bytes = 0;
  bool needs_ffmpeg = false;
  std::function<int64_t(int64_t new_tokens)> price;  // In the ledger.

  int64_t least_tokens() const { return prompt_tokens + least_new_tokens; }
};

// What is known of the machine and of the job.
struct Circumstances {
  int64_t budget_bytes = 0;
  std::string budget_source;
  int threads = 1;
  bool serves = false;         // Requests come from clients of a server.
  bool is_open_ended = false;  // They are not known in advance: it is a server, or the library.
  bool has_streams = false;    // While one request is encoded, another may be streaming text, from any model.
  // If set, there is nothing left to choose.
  std::optional<Capacity> settled;
  // What each input reserves in the ledger while it is open. Empty: any number of ordinary recordings.
  std::vector<int64_t> input_prices;
  // The size of all their files, from which their length is guessed. That of a pipe is not known.
  std::optional<int64_t> input_file_bytes;
  // What the inputs take, open or not: their names, and what has been kept of pipes or of a chat.
  int64_t waiting_input_bytes = 0;
  bool is_constrained = false;  // A job whose answers have a constraint.
  // Above 0, requests for text come one at a time, with this many choices.
  int64_t only_choices = 0;
  std::optional<OnlyRequest> only_request;
  // Above 0, so many made-up sequences run side by side to their ends, and fewer will not do. For text, each is like
  // `only_request`, whose price is for them all.
  int64_t bench_sequences = 0;

  // Every model is split over all of these. Empty: models run on the CPU.
  std::vector<GpuBudget> gpus;
  int64_t cuda_host_bytes = 0;  // What opening them, or trying to, has made resident.
  // These two are lowered by a trial start.
  int64_t library_host_bytes = kCublasHostBytes;
  double graph_share = 1;            // Of the usual allowance for CUDA graphs on a GPU.
  std::string why_no_gpu;            // If the CPU was not asked for.
  std::vector<std::string> notices;  // Of the choice of the device.
};

// All the GPUs of a plan hold the same. Only their overheads differ.
struct GpuPlan {
  GpuBudget gpu;
  int64_t planned_bytes = 0;  // The overheads included.
  int64_t minimum_bytes = 0;
  std::vector<PlanItem> items;
  int64_t measured_bytes = 0;  // Once the device is sealed.
};

struct Plan {
  // When the model does not fit, the rest describes the smallest plan.
  bool fits = false;
  Capacity capacity;
  // These four are the host's.
  int64_t planned_bytes = 0;
  int64_t minimum_bytes = 0;
  int64_t ledger_bytes = 0;
  std::vector<PlanItem> items;
  std::vector<GpuPlan> gpus;          // Empty on the CPU.
  std::vector<std::string> notices;   // What was lowered to fit.
  std::vector<std::string> remedies;  // If it does not fit: sets of flags, any one of which does.
};

// What an open input takes in all, given what decoding it takes.
int64_t input_price(int64_t decoding_bytes);

// The sizes on the CPU, or on each GPU.
std::unique_ptr<kernels::Sizing> sizing_for(const Circumstances& circumstances);

// One page of the KV cache, over all layers.
int64_t page_bytes(const ModelSpec& spec, kernels::KvFormat format, const Circumstances& circumstances = {});

// 0 if no size is given, or if the model takes no media.
int64_t given_media_cache_bytes(const ModelSpec& spec, const Settings& settings);

// These two throw UsageError for settings that no budget can satisfy.
int64_t longest_context(const ModelSpec& spec, const Settings& settings);
Plan make_plan(const ModelSpec& spec, const Settings& settings, const Circumstances& circumstances);

}  // namespace plimsoll
