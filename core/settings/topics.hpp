// What `engine help` has a screen for.
#pragma once

#include <span>
#include <string_view>

namespace plimsoll {

struct Topic {
  std::string_view name;
  std::string_view summary;
  std::string_view usage;  // Lines.
  std::string_view flags;  // The few that most users need, parted by spaces.
  bool is_verb = true;     // Otherwise it is a task.
};

std::span<const Topic> topics();
// Also by a task's or a verb's other name. Null if there is none.
const Topic* find_topic(std::string_view name);

}  // namespace plimsoll
