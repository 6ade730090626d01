#pragma once

#include <exception>
#include <string>

namespace plimsoll::sdk::detail {

// Turns an exception into the message that the boundary expects.
template <class Work>
const char* guarded(Work work) noexcept {
  thread_local std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  } catch (...) {
    return "the plugin threw what is no std::exception";
  }
}

}  // namespace plimsoll::sdk::detail
