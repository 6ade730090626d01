#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/engine/open_request.hpp"

namespace plimsoll {

// The admitted requests of one model that its engine has yet to take. All but `add` is for the step thread.
class Arrivals {
 public:
  virtual ~Arrivals() = default;

  void add(std::shared_ptr<Work> work);

  // Whether the engine has any that it took.
  virtual bool are_any_open() const = 0;
  // While the model is not loaded, or is about to leave, the engine takes none.
  void hold(bool is_held) { is_held_ = is_held; }
  std::optional<Deadline> oldest() const;
  // Moves their queue deadlines.
  void postpone(Clock::duration time);
  // Ends those that `has_failed` gives a failure. True if there were any.
  bool end_if(const std::function<bool(Work&)>& has_failed);

 protected:
  std::vector<std::shared_ptr<Work>> take();
  // Lets go of it, and tells its client.
  static void end(std::shared_ptr<Work> last);

 private:
  bool is_held_ = false;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Work>> works_;
};

}  // namespace plimsoll
