#include "core/engine/region_device.hpp"

#include <algorithm>

#include "core/support/bytes.hpp"
#include "core/support/error.hpp"

namespace plimsoll {
namespace {

// A small part of a turn.
constexpr int64_t kClearedBytes = 4 * kMiB;

}  // namespace

RegionDevice::RegionDevice(kernels::Device& device, const RegionDevice& whole)
    : ForwardingDevice(&device), whole_(whole) {
  if (device.members() == 1) return;
  for (int index = 0; index < device.members(); ++index) {
    members_.push_back(std::make_unique<RegionDevice>(device.member(index), whole));
  }
}

void RegionDevice::begin_load(kernels::Address place, int64_t bytes, Loader* loader) {
  free_ = place;
  free_bytes_ = bytes;
  loader_ = loader;
  next_graph_ = 0;
}

std::unique_lock<std::mutex> RegionDevice::wait_for_turn() const {
  return is_reloading() ? whole_.loader_->wait_for_turn() : std::unique_lock<std::mutex>();
}

kernels::Address RegionDevice::allocate(int64_t bytes) {
  PLIMSOLL_CHECK(bytes <= free_bytes_);
  const kernels::Address start = free_;
  free_ = free_ + bytes;
  free_bytes_ -= bytes;
  for (int64_t done = 0; done < bytes; done += kClearedBytes) {
    const auto turn = wait_for_turn();
    clear(start + done, std::min(kClearedBytes, bytes - done));
  }
  return start;
}

void RegionDevice::load_rows(const kernels::Matrix& matrix, int64_t first_row, std::span<const float> values) {
  const auto turn = wait_for_turn();
  ForwardingDevice::load_rows(matrix, first_row, values);
}

void RegionDevice::load_quantized_rows(const kernels::Matrix& matrix, int64_t first_row,
                                       const kernels::QuantizedRows& rows) {
  const auto turn = wait_for_turn();
  ForwardingDevice::load_quantized_rows(matrix, first_row, rows);
}

void RegionDevice::upload(kernels::Address to, std::span<const std::byte> from) {
  const auto turn = wait_for_turn();
  ForwardingDevice::upload(to, from);
}

void RegionDevice::download(std::span<std::byte> to, kernels::Address from) {
  const auto turn = wait_for_turn();
  ForwardingDevice::download(to, from);
}

// The steps of other models send their tables through that buffer.
std::span<std::byte> RegionDevice::loading_buffer() {
  return is_reloading() ? std::span<std::byte>() : ForwardingDevice::loading_buffer();
}

void RegionDevice::run(const kernels::Op& op, kernels::Address workspace) {
  const auto turn = wait_for_turn();
  ForwardingDevice::run(op, workspace);
}

kernels::Device& RegionDevice::member(int index) { return members_.empty() ? *this : *members_.at(index); }

void RegionDevice::prepare(const kernels::Op& op, kernels::Address workspace) {
  if (!is_reloading()) ForwardingDevice::prepare(op, workspace);
}

std::optional<kernels::GraphId> RegionDevice::capture(std::span<const kernels::Op> ops, kernels::Address workspace) {
  if (!is_reloading()) return graphs_.emplace_back(ForwardingDevice::capture(ops, workspace));
  return next_graph_ < graphs_.size() ? graphs_[next_graph_++] : std::nullopt;
}

void RegionDevice::replay(kernels::GraphId graph) {
  if (!is_reloading()) ForwardingDevice::replay(graph);
}

std::optional<kernels::MemoryUse> RegionDevice::memory_use() {
  return is_reloading() ? std::nullopt : ForwardingDevice::memory_use();
}

}  // namespace plimsoll
