// How the user spells each enumeration, in the order of its values.
#pragma once

#include <array>
#include <string_view>

namespace plimsoll {

inline constexpr auto kTaskNames =
    std::to_array<std::string_view>({"transcription", "translation", "generate", "embed", "score"});
inline constexpr auto kRunnerNames = std::to_array<std::string_view>({"auto", "generate", "pooling"});
inline constexpr auto kConversionNames = std::to_array<std::string_view>({"auto", "none", "embed"});
inline constexpr auto kQuantizationNames = std::to_array<std::string_view>({"none", "int8", "int4"});
inline constexpr auto kKvCacheTypeNames = std::to_array<std::string_view>({"auto", "int8"});
inline constexpr auto kOutputFormatNames = std::to_array<std::string_view>({"txt", "srt", "vtt", "json", "tsv"});
inline constexpr auto kChannelModeNames = std::to_array<std::string_view>({"mix", "separate"});
inline constexpr auto kLoadFormatNames = std::to_array<std::string_view>({"auto", "safetensors", "dummy"});
inline constexpr auto kGenerationConfigNames = std::to_array<std::string_view>({"auto", "vllm"});
inline constexpr auto kDeviceNames = std::to_array<std::string_view>({"auto", "cpu", "cuda"});

// vLLM names each way of marking calls and thoughts after a family of models that uses it, and some after two.
inline constexpr auto kToolCallParserNames =
    std::to_array<std::string_view>({"auto", "none", "hermes", "llama3_json", "mistral", "qwen3_xml", "granite"});
inline constexpr auto kOtherToolCallParserNames = std::to_array<std::array<std::string_view, 2>>(
    {{"qwen3_coder", "qwen3_xml"}, {"llama4_json", "llama3_json"}, {"granite4", "hermes"}});
inline constexpr auto kReasoningParserNames =
    std::to_array<std::string_view>({"auto", "none", "qwen3", "deepseek_r1", "mistral", "granite"});

}  // namespace plimsoll
