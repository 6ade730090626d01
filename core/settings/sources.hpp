#pragma once

#include <string>

#include "core/settings/config_file.hpp"
#include "core/settings/flags.hpp"

namespace plimsoll {

// The flags and the file that they name, which is read once: it may be a pipe. Everything throws UsageError.
class Sources {
 public:
  explicit Sources(const Flags& flags);

  void replace_flags(const Flags& flags) { flags_ = flags.assignments; }

  bool lists_models() const { return !file_.models.empty(); }
  // The top level alone, with its values checked one by one: enough to tell a job from a server.
  Settings preview() const { return build({}, false); }
  Settings merge(Command command, bool serves) const;

 private:
  Settings build(const std::vector<Assignment>& entry, bool serves) const;
  Settings merge_entry(const ConfigFile::Model& entry, Command command, bool serves) const;
  const Assignment* at_top_level(std::string_view key) const;
  void check_list_is_usable(Command command, bool serves) const;

  std::vector<Assignment> flags_;
  std::vector<std::string> notices_;
  ConfigFile file_;
  std::string folder_;  // Where the file's relative paths start.
};

}  // namespace plimsoll
