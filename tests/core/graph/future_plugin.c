/* In C, which also shows that the boundary's header is C. */
#include <plimsoll/sdk/abi.h>

const plimsoll_plugin* plimsoll_plugin_entry(void) {
  static const plimsoll_plugin plugin = {.size = sizeof(plugin), .abi_version = 999};
  return &plugin;
}
