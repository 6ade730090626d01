// What every plugin needs. One of its files says one of these:
//
//   PLIMSOLL_PLUGIN(describe, "MyModelForCausalLM")
//   PLIMSOLL_PLUGIN_WITH_DRIVER(describe, MyDriver, "MyModelForConditionalGeneration")
//   PLIMSOLL_PLUGIN_WITH_IMAGES(describe, MyProcessor, "MyModelForConditionalGeneration")
//
// where `void describe(sdk::Model&)` records the model, and the names are those of `architectures` in config.json.
// Whatever has `detail` in its name is not for plugins to use.
#pragma once

#include "driver.hpp"
#include "model.hpp"
#include "own_op.hpp"

namespace plimsoll::sdk::detail {

template <void (*Describe)(Model&)>
const char* describe_through(const plimsoll_recorder* recorder) {
  return guarded([&] {
    Model model(*recorder);
    Describe(model);
  });
}

}  // namespace plimsoll::sdk::detail

#define PLIMSOLL_DETAIL_ENTRY(describe, driver, arranger, ...)                               \
  extern "C" const plimsoll_plugin* plimsoll_plugin_entry() {                                \
    static const char* const architectures[] = {__VA_ARGS__, nullptr};                       \
    static const plimsoll_plugin plugin{sizeof(plimsoll_plugin),                             \
                                        PLIMSOLL_ABI_VERSION,                                \
                                        PLIMSOLL_ABI_REVISION,                               \
                                        architectures,                                       \
                                        ::plimsoll::sdk::detail::describe_through<describe>, \
                                        driver,                                              \
                                        arranger};                                           \
    return &plugin;                                                                          \
  }

#define PLIMSOLL_PLUGIN(describe, ...) PLIMSOLL_DETAIL_ENTRY(describe, nullptr, nullptr, __VA_ARGS__)

#define PLIMSOLL_PLUGIN_WITH_DRIVER(describe, Driver, ...) \
  PLIMSOLL_DETAIL_ENTRY(describe, &::plimsoll::sdk::detail::driver_table<Driver>(), nullptr, __VA_ARGS__)

#define PLIMSOLL_PLUGIN_WITH_IMAGES(describe, Processor, ...) \
  PLIMSOLL_DETAIL_ENTRY(describe, nullptr, &::plimsoll::sdk::detail::arranger_table<Processor>(), __VA_ARGS__)
