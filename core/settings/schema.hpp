// The one table behind the flags, the YAML keys, --help and the reference page.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings/value_types.hpp"

namespace plimsoll {

enum class Models { any, speech, text, pooling };
enum class Use {
  any,
  job,
  job_or_served_speech,
  server,
  batch,
  bench,
  check,
  unneeded,  // vLLM's. It is checked and kept nowhere, and its help is the notice that says why.
};

// A key's default is its field's initial value in Settings.
struct SettingKey {
  std::string_view name;
  ValueType type;
  std::string_view help;
  std::string_view when_unset;  // What happens, for a field that is unset by default.
  const char* variable = nullptr;
  std::string_view variable_unit;  // Of a bare number in the variable, where 0 then means unset.
  std::string_view short_flag;
  std::string_view alias;
  Models models = Models::any;
  Use use = Use::any;
  bool is_for_process = false;  // It cannot differ between the entries of `models`.
  bool is_secret = false;
  bool is_for_library = false;  // It shapes the engine, and not one job of the command.
};

// What one source says about one key.
struct Assignment {
  const SettingKey* key = nullptr;
  std::vector<std::string> values;
  std::string source;  // As in SettingOrigin.
};

inline constexpr std::string_view kDefaultSource = "default";
inline constexpr std::string_view kFlagSource = "flag";
// Ends the source of a key that an entry of `models` did not give itself, and which may not be for its kind of model.
inline constexpr std::string_view kForAllModels = ", for all models";

// So many unknown flags or keys are named at once.
inline constexpr size_t kMaxReportedKeys = 40;

std::span<const SettingKey> setting_keys();

// `name` with each '_' as '-'.
std::string canonical_key_name(std::string_view name);
// Null if there is no key of that canonical name or alias.
const SettingKey* find_setting_key(std::string_view name);
// For the name of one entry of a map, such as "limit-mm-per-prompt.image": the map's key. Otherwise null.
const SettingKey* find_map_key(std::string_view written);
// "image=2", from that name and "2".
std::string map_entry(std::string_view written, std::string_view value);
std::vector<std::string_view> setting_key_names();

// For messages: "--threads", or "a.yaml:3: threads".
std::string key_as_given(std::string_view name, std::string_view source);
// For a name that find_setting_key does not know.
std::string unknown_key_message(std::string_view written);

}  // namespace plimsoll
