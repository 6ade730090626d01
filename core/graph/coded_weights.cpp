#include "core/graph/coded_weights.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "core/sdk/config.hpp"
#include "core/support/strings.hpp"

namespace plimsoll {
namespace {

using Method = Coding::Method;
using Names = std::vector<std::string>;

constexpr int64_t kMaxGroupInputs = int64_t{1} << 20;
constexpr int64_t kWholeRow = -1;

// What a checkpoint says of its 4-bit matrices.
struct Recipe {
  Coding coding;  // Its `group_inputs` may be kWholeRow.
  bool codes_logits = false;
  Names only_endings;  // If there are any, a module is coded only if its name ends in one.
  Names left_out;      // A module is not coded if its name contains one of these.
};

[[noreturn]] void reject_value(const sdk::Config& key, std::string_view supported) {
  key.reject(fmt::format("is {:?}, and only {} supported", key.text_or("").substr(0, 100), supported));
}

void append_names(const sdk::Config& list, Names& names) {
  for (int64_t i = 0; i < list.length(); ++i) names.emplace_back(list[i].text_or(""));
}

// Tools spell some keys in two ways.
sdk::Config either(const sdk::Config& map, std::string_view key, std::string_view other_key) {
  return !map[key].present() && map[other_key].present() ? map[other_key] : map[key];
}

int64_t read_group_inputs(const sdk::Config& map) {
  const sdk::Config bits = either(map, "bits", "w_bit");
  if (const int64_t count = bits.integer(1, 32); count != 4) {
    bits.reject(fmt::format("is {}, and only 4 is supported", count));
  }
  const sdk::Config key = either(map, "group_size", "q_group_size");
  const int64_t inputs = key.integer(kWholeRow, kMaxGroupInputs);
  if (inputs != kWholeRow && (inputs == 0 || inputs % kernels::kCodedGroupMultiple != 0)) {
    key.reject(fmt::format("is {}, and must be -1 or a multiple of {}", inputs, kernels::kCodedGroupMultiple));
  }
  return inputs;
}

Recipe read_gptq(const sdk::Config& map, bool reordered_by_default) {
  const sdk::Config format = either(map, "checkpoint_format", "format");
  const std::string format_name = lower_case(format.text_or("gptq"));
  if (format_name != "gptq" && format_name != "gptq_v2") reject_value(format, "gptq and gptq_v2 are");
  if (map["is_marlin_format"].flag_or(false)) map["is_marlin_format"].reject("is true, and Marlin is not supported");
  if (map["pack_dtype"].text_or("int32") != "int32") reject_value(map["pack_dtype"], "int32 is");

  Recipe recipe{.coding = {.method = format_name == "gptq" ? Method::gptq : Method::gptq_v2,
                           .group_inputs = read_group_inputs(map),
                           .reordered = map["desc_act"].flag_or(reordered_by_default)},
                .codes_logits = map["lm_head"].flag_or(false)};
  const sdk::Config stages = map["modules_in_block_to_quantize"];
  for (int64_t i = 0; i < stages.length(); ++i) append_names(stages[i], recipe.only_endings);
  append_names(map["modules_to_not_convert"], recipe.left_out);
  return recipe;
}

Recipe read_awq(const sdk::Config& map) {
  const sdk::Config version = either(map, "version", "format");
  if (lower_case(version.text_or("gemm")) != "gemm") reject_value(version, "gemm is");
  if (map["backend"].text_or("") == "llm-awq") map["backend"].reject("is \"llm-awq\", whose packing is not supported");
  if (!map["zero_point"].flag_or(true))
    map["zero_point"].reject("is false, and AWQ is supported only with zero points");

  Recipe recipe{.coding = {.method = Method::awq, .group_inputs = read_group_inputs(map)},
                .codes_logits = map["lm_head"].flag_or(false)};
  append_names(map["modules_to_not_convert"], recipe.left_out);
  return recipe;
}

// With no `quant_method`, the method is `usual`.
Recipe read_recipe(const plimsoll_files& files, const char* file, const std::string& key, std::string_view usual) {
  const sdk::Config root = sdk::Files(files).config(file);
  const sdk::Config map = key.empty() ? root : root[key];
  for (const std::string option : {"dynamic", "adapter"}) {
    const std::string pointer = fmt::format("{}{}/{}", key.empty() ? "" : "/", key, option);
    const plimsoll_datum value = files.lookup(files.context, file, pointer.c_str());
    if (map[option].present() && (value.kind != PLIMSOLL_MAP || value.integer > 0)) {
      map[option].reject("sets modules apart from one another, which is not supported");
    }
  }
  const std::string method = lower_case(map["quant_method"].text_or(usual));
  // AutoGPTQ, which wrote the separate file, reorders unless told otherwise. `transformers` does not.
  if (method == "gptq") return read_gptq(map, key.empty());
  if (method == "awq") return read_awq(map);
  if (!map["quant_method"].present()) map["quant_method"].reject("must be gptq or awq");
  reject_value(map["quant_method"], "gptq and awq are");
}

Recipe find_recipe(const ModelSpec& spec, const plimsoll_files& files) {
  const auto has = [&](const char* file) { return sdk::Files(files).config(file).present(); };
  if (sdk::Files(files).config()["quantization_config"].present()) {
    return read_recipe(files, "config.json", "quantization_config", "");
  }
  // The tools that wrote separate files took only language models, so the hub need not be asked about others.
  if (spec.hears()) return {};
  if (has("quantize_config.json")) return read_recipe(files, "quantize_config.json", "", "gptq");
  if (has("quant_config.json")) return read_recipe(files, "quant_config.json", "", "awq");
  return {};
}

bool is_coded(const TensorRef& matrix, const Recipe& recipe) {
  const std::string module = matrix.name.substr(0, matrix.name.rfind('.'));
  const auto ends_it = [&](const std::string& ending) { return module.ends_with("." + ending); };
  const auto is_in_it = [&](const std::string& part) { return module.find(part) != std::string::npos; };
  return matrix.shape.size() == 2 && std::none_of(recipe.left_out.begin(), recipe.left_out.end(), is_in_it) &&
         (recipe.only_endings.empty() || std::any_of(recipe.only_endings.begin(), recipe.only_endings.end(), ends_it));
}

void mark(TensorRef& matrix, Coding coding) {
  const int64_t inputs = matrix.row_width();
  if (matrix.rows() % kCodesPerWord != 0 || (coding.method != Method::awq && inputs % kCodesPerWord != 0)) {
    throw std::runtime_error(fmt::format("tensor '{}' has shape [{}, {}], which 4-bit codes cannot fill {} at a time",
                                         matrix.name, matrix.rows(), inputs, kCodesPerWord));
  }
  if (coding.group_inputs == kWholeRow || coding.group_inputs >= inputs) {
    coding.group_inputs = inputs;
    coding.reordered = false;
  }
  matrix.coding = coding;
}

}  // namespace

void mark_coded_weights(ModelSpec& spec, const plimsoll_files& files) {
  const Recipe recipe = find_recipe(spec, files);
  if (recipe.coding.method == Method::none) return;
  for (Program* program : {&spec.encoder, &spec.decoder}) {
    // The tools round the language model alone, and often do not say so.
    if (program == &spec.encoder && spec.sees()) continue;
    for (Node& node : program->nodes) {
      if (node.kind == NodeKind::linear && is_coded(node.matrix.front(), recipe))
        mark(node.matrix.front(), recipe.coding);
      if (node.kind == NodeKind::embed_tokens && recipe.codes_logits && node.matrix.front() == spec.output_matrix) {
        throw std::runtime_error("a 4-bit \"lm_head\" is not supported together with \"tie_word_embeddings\"");
      }
    }
  }
  if (recipe.codes_logits) mark(spec.output_matrix, recipe.coding);
}

}  // namespace plimsoll
