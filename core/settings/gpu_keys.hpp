// The keys that choose the device and share out GPUs.
#pragma once

#include <vector>

#include "core/settings/schema.hpp"

namespace plimsoll {

inline constexpr const char* kCpuPoolVariable = "VLLM_CPU_KVCACHE_SPACE";

std::vector<SettingKey> gpu_keys();
// Those that each model may have for itself.
std::vector<SettingKey> offload_keys();

// Brings those keys to agree, in the entries of `models` too, or throws UsageError.
void settle_gpus(Settings& settings);

// A line for each of those keys that is given and means nothing on a CPU.
std::vector<std::string> notices_of_unused_gpu_keys(const Settings& settings);

// `kv-cache-memory-bytes`, unless it comes from vLLM's variable for CPUs and the model is on GPUs.
std::optional<int64_t> given_pool_bytes(const Settings& settings, bool is_on_gpus);
std::vector<std::string> notices_of_unused_cpu_keys(const Settings& settings);

}  // namespace plimsoll
