#include "core/graph/plugin_registry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/dll/shared_library.hpp>
#include <map>
#include <stdexcept>

#include "core/support/error.hpp"
#include "core/support/locations.hpp"

namespace plimsoll {
namespace {

constexpr const char* kEntrySymbol = "plimsoll_plugin_entry";

std::map<std::string, Plugin> plugins_in(const std::filesystem::path& folder) {
  std::map<std::string, Plugin> plugins;
  for (const std::filesystem::path& file : plugin_files(folder)) {
    const std::shared_ptr<const plimsoll_plugin> table = load_plugin(file);
    for (const char* const* name = table->architectures; *name != nullptr; ++name) {
      const auto [place, is_new] = plugins.try_emplace(*name, Plugin{file, *name, table});
      if (!is_new) {
        throw std::runtime_error(
            fmt::format("the plugins {} and {} both claim {}", place->second.file.string(), file.string(), *name));
      }
    }
  }
  return plugins;
}

}  // namespace

std::vector<std::filesystem::path> plugin_search_path(std::span<const std::string> given) {
  std::vector<std::filesystem::path> folders(given.begin(), given.end());
  folders.push_back(module_directory() / "plugins");
  return folders;
}

std::shared_ptr<const plimsoll_plugin> load_plugin(const std::filesystem::path& file) {
  const auto refuse = [&](std::string_view reason) {
    return std::runtime_error(fmt::format("the plugin {} {}", file.string(), reason));
  };
  std::shared_ptr<boost::dll::shared_library> library;
  try {
    library = std::make_shared<boost::dll::shared_library>(file, boost::dll::load_mode::rtld_now);
  } catch (const std::exception& error) {
    throw refuse(fmt::format("cannot be loaded: {}", error.what()));
  }
  if (!library->has(kEntrySymbol)) throw refuse(fmt::format("does not export {}", kEntrySymbol));
  const plimsoll_plugin* table = library->get<const plimsoll_plugin*()>(kEntrySymbol)();
  if (table != nullptr && table->abi_version != PLIMSOLL_ABI_VERSION) {
    throw refuse(
        fmt::format("was built for ABI {}, and this engine has ABI {}", table->abi_version, PLIMSOLL_ABI_VERSION));
  }
  if (table == nullptr || table->size < sizeof(plimsoll_plugin) || table->architectures == nullptr ||
      table->describe == nullptr || (table->driver != nullptr && table->driver->size < sizeof(plimsoll_driver)) ||
      (table->arranger != nullptr && table->arranger->size < sizeof(plimsoll_arranger))) {
    throw refuse("has an incomplete table of functions");
  }
  return {library, table};
}

std::vector<std::filesystem::path> plugin_files(const std::filesystem::path& folder) {
  std::error_code error;
  if (std::filesystem::is_regular_file(folder, error)) return {std::filesystem::absolute(folder)};
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".so") files.push_back(std::filesystem::absolute(entry.path()));
  }
  if (error) throw UsageError(fmt::format("cannot read the plugin folder {}: {}", folder.string(), error.message()));
  std::sort(files.begin(), files.end());
  return files;
}

Plugin find_plugin(std::span<const std::filesystem::path> folders, std::span<const std::string> architectures) {
  std::string searched;
  for (const std::filesystem::path& folder : folders) {
    const std::map<std::string, Plugin> plugins = plugins_in(folder);
    for (const std::string& architecture : architectures) {
      if (const auto found = plugins.find(architecture); found != plugins.end()) return found->second;
    }
    searched += fmt::format("\n  {}:", folder.string());
    for (const auto& [architecture, plugin] : plugins) searched += " " + architecture;
    if (plugins.empty()) searched += " no plugins";
  }
  throw std::runtime_error(
      fmt::format("no plugin runs the architecture {}. Searched:{}", fmt::join(architectures, " or "), searched));
}

}  // namespace plimsoll
