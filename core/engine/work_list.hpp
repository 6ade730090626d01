#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "core/engine/arrivals.hpp"

namespace plimsoll {

// The requests that one model has open, all of one kind. All but `add` is for the step thread.
template <class Kind>
class WorkList final : public Arrivals {
 public:
  template <class Submit>
  void take_arrivals(Submit submit) {
    for (const std::shared_ptr<Work>& work : take()) submit(*open_.emplace_back(std::static_pointer_cast<Kind>(work)));
  }

  // Lets go of those that are over, and tells their clients. True if there were any.
  template <class IsOver>
  bool sweep(IsOver is_over) {
    for (std::shared_ptr<Kind>& held : open_) {
      if (is_over(*held)) end(std::move(held));
    }
    return std::erase(open_, nullptr) > 0;
  }

  const std::vector<std::shared_ptr<Kind>>& open() const { return open_; }
  bool are_any_open() const override { return !open_.empty(); }

 private:
  std::vector<std::shared_ptr<Kind>> open_;
};

}  // namespace plimsoll
