#include "core/check/weights.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>

#include "core/runtime/weight_loader.hpp"

namespace plimsoll::check {
namespace {

// Counts the faults of one kind, and keeps the first few.
class Faults {
 public:
  void add(std::string_view fault) {
    if (++count_ <= kShown) lines_ += fmt::format("\n{:.400}", fault);
  }
  int64_t count() const { return count_; }
  std::string lines() const {
    return count_ > kShown ? fmt::format("{}\nand {} more", lines_, count_ - kShown) : lines_;
  }

 private:
  static constexpr int64_t kShown = 8;

  int64_t count_ = 0;
  std::string lines_;
};

template <class Visit>
void for_each_weight(const ModelSpec& spec, Visit visit) {
  for (const Program* program : {&spec.encoder, &spec.decoder}) {
    for (const Node& node : program->nodes) {
      std::ranges::for_each(node.matrix, visit);
      for (const TensorStack& stack : node.vectors) std::ranges::for_each(stack, visit);
    }
  }
  visit(spec.output_matrix);
}

bool holds_floats(const TensorInfo& tensor) {
  return tensor.type != StoredType::i32 && tensor.type != StoredType::other;
}

// No `other` stands for zeros.
bool has_values_of(const TensorInfo& tensor, const TensorInfo* other, const Checkpoint& checkpoint) {
  if (!holds_floats(tensor) || (other != nullptr && (!holds_floats(*other) || other->shape != tensor.shape)))
    return false;
  std::array<float, 4096> own{};
  std::array<float, 4096> others{};
  for (int64_t first = 0; first < tensor.elements; first += std::ssize(own)) {
    const int64_t count = std::min(std::ssize(own), tensor.elements - first);
    checkpoint.read(tensor, first, std::span(own).first(count));
    if (other != nullptr) checkpoint.read(*other, first, std::span(others).first(count));
    if (own != others) return false;
  }
  return true;
}

// What the tools that write checkpoints add to any model: a second copy of a tied output matrix, and a bias of zeros
// for each matrix that they round to 4 bits.
bool is_redundant(const TensorInfo& tensor, const TensorInfo* output_matrix, const Checkpoint& checkpoint) {
  if (output_matrix != nullptr && has_values_of(tensor, output_matrix, checkpoint)) return true;
  return tensor.name.ends_with(".bias") &&
         checkpoint.find(tensor.name.substr(0, tensor.name.rfind('.')) + ".qweight") != nullptr &&
         has_values_of(tensor, nullptr, checkpoint);
}

}  // namespace

WeightsVerdict match_weights(const ModelSpec& spec, const Checkpoint& checkpoint) {
  std::set<std::string_view> asked;
  std::set<std::string_view> missed;
  const TensorInfo* output_matrix = nullptr;
  Faults missing;
  for_each_weight(spec, [&](const TensorRef& part) {
    try {
      for (const TensorInfo* tensor : stored_tensors(part, checkpoint)) {
        asked.insert(tensor->name);
        if (&part == &spec.output_matrix) output_matrix = tensor;
      }
    } catch (const std::runtime_error& error) {
      if (missed.insert(part.name).second) missing.add(error.what());
      asked.insert({part.name, part.other_name});  // One of the wrong shape is not unused too.
    }
  });

  const std::set<std::string_view> ignored(spec.ignored_tensors.begin(), spec.ignored_tensors.end());
  Faults unused;
  int64_t needless = 0;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    if (asked.contains(tensor.name)) continue;
    if (ignored.contains(tensor.name) || is_redundant(tensor, output_matrix, checkpoint)) {
      ++needless;
    } else {
      unused.add(fmt::format("tensor '{:.200}' {} is unused", tensor.name, format_shape(tensor.shape)));
    }
  }
  if (missing.count() + unused.count() > 0) {
    return {fail(fmt::format("{} missing or of another shape, {} unused{}{}", missing.count(), unused.count(),
                             missing.lines(), unused.lines())),
            missing.count() == 0};
  }
  const std::string rest = needless > 0 ? fmt::format(", and {} ignored or redundant", needless) : "";
  return {pass_if(true, fmt::format("{} tensors are used{}; none is missing or left over", asked.size(), rest)), true};
}

}  // namespace plimsoll::check
