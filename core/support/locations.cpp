#include "core/support/locations.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>

#include "core/support/error.hpp"

namespace plimsoll {
namespace {

// The folder of the shared library that holds this code; for a program, the lib beside its bin.
std::filesystem::path library_directory() {
  Dl_info symbol{};
  link_map* object = nullptr;
  const int found =
      dladdr1(reinterpret_cast<void*>(&library_directory), &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  if (found == 0 || *object->l_name == '\0') {
    return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
  }

  // The name may be relative to a folder that the program has since left. The origin is absolute.
  std::array<char, PATH_MAX> origin{};
  PLIMSOLL_CHECK(dlinfo(object, RTLD_DI_ORIGIN, origin.data()) == 0);
  return std::filesystem::weakly_canonical(origin.data() / std::filesystem::path(object->l_name).filename())
      .parent_path();
}

}  // namespace

std::filesystem::path module_directory() { return library_directory() / "plimsoll"; }

}  // namespace plimsoll
