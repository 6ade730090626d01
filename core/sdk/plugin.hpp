// What every plugin needs. One of its files says one of these:
//
//   PLIMSOLL_PLUGIN(describe, "MyModelForCausalLM")
//   PLIMSOLL_PLUGIN_WITH_DRIVER(describe, MyDriver, "MyModelForConditionalGeneration")
//   PLIMSOLL_PLUGIN_WITH_IMAGES(describe, MyProcessor, "MyModelForConditionalGeneration")
//
// where `void describe(sdk::Model&)` records the model, and the names are those of `architectures` in config.json.
#pragma once

#include "driver.hpp"
#include "model.hpp"

namespace plimsoll::sdk {

template <void (*Describe)(Model&)>
const char* describe_through(const plimsoll_recorder* recorder) {
  return guarded([&] {
    Model model(*recorder);
    Describe(model);
  });
}

}  // namespace plimsoll::sdk

#define PLIMSOLL_PLUGIN_ENTRY(describe, driver, arranger, ...)                       \
  extern "C" const plimsoll_plugin* plimsoll_plugin_entry() {                        \
    static const char* const architectures[] = {__VA_ARGS__, nullptr};               \
    static const plimsoll_plugin plugin{sizeof(plimsoll_plugin),                     \
                                        PLIMSOLL_ABI_VERSION,                        \
                                        architectures,                               \
                                        ::plimsoll::sdk::describe_through<describe>, \
                                        driver,                                      \
                                        arranger};                                   \
    return &plugin;                                                                  \
  }

#define PLIMSOLL_PLUGIN(describe, ...) PLIMSOLL_PLUGIN_ENTRY(describe, nullptr, nullptr, __VA_ARGS__)

#define PLIMSOLL_PLUGIN_WITH_DRIVER(describe, Driver, ...) \
  PLIMSOLL_PLUGIN_ENTRY(describe, &::plimsoll::sdk::driver_table<Driver>(), nullptr, __VA_ARGS__)

#define PLIMSOLL_PLUGIN_WITH_IMAGES(describe, Processor, ...) \
  PLIMSOLL_PLUGIN_ENTRY(describe, nullptr, &::plimsoll::sdk::arranger_table<Processor>(), __VA_ARGS__)
