/* A plugin in C that describes nothing. CHANGE is a statement that alters its tables. */
#include <plimsoll/sdk/abi.h>

static const char* describe(const plimsoll_recorder* recorder) {
  return recorder->size > 0 ? "the bare plugin was called" : NULL;
}

const plimsoll_plugin* plimsoll_plugin_entry(void) {
  static const char* const architectures[] = {"LlamaForCausalLM", NULL};
  static plimsoll_driver driver = {.size = sizeof(driver)};
  static plimsoll_plugin plugin = {.size = sizeof(plugin),
                                   .abi_version = PLIMSOLL_ABI_VERSION,
                                   .architectures = architectures,
                                   .describe = describe};
  CHANGE;
  return &plugin;
}
