#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/engine/loader.hpp"
#include "kernels/forwarding_device.hpp"

namespace plimsoll {

// The device, as a model on demand sees it: its memory is a place in the region.
//
// The first load comes before the device is sealed. It prepares the model's ops and captures its graphs, which both
// outlast it. A later load takes turns with the steps of other models, finds a device that has no memory to give and so
// needs no warming, and is handed the same graphs in the same order.
class RegionDevice final : public kernels::ForwardingDevice {
 public:
  explicit RegionDevice(kernels::Device& device) : RegionDevice(device, *this) {}
  // For one member of the group that `whole` stands for.
  RegionDevice(kernels::Device& device, const RegionDevice& whole);

  // `loader` is null for the first.
  void begin_load(kernels::Address place, int64_t bytes, Loader* loader);
  void end_load() { loader_ = nullptr; }

  kernels::Address allocate(int64_t bytes) override;
  void load_rows(const kernels::Matrix& matrix, int64_t first_row, std::span<const float> values) override;
  void load_quantized_rows(const kernels::Matrix& matrix, int64_t first_row,
                           const kernels::QuantizedRows& rows) override;
  void upload(kernels::Address to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, kernels::Address from) override;
  std::span<std::byte> loading_buffer() override;
  void run(const kernels::Op& op, kernels::Address workspace) override;
  kernels::Device& member(int index) override;
  void prepare(const kernels::Op& op, kernels::Address workspace) override;
  std::optional<kernels::GraphId> capture(std::span<const kernels::Op> ops, kernels::Address workspace) override;
  void replay(kernels::GraphId graph) override;
  std::optional<kernels::MemoryUse> memory_use() override;

 private:
  bool is_reloading() const { return whole_.loader_ != nullptr; }
  std::unique_lock<std::mutex> wait_for_turn() const;

  const RegionDevice& whole_;
  std::vector<std::unique_ptr<RegionDevice>> members_;
  Loader* loader_ = nullptr;
  kernels::Address free_;
  int64_t free_bytes_ = 0;
  std::vector<std::optional<kernels::GraphId>> graphs_;
  size_t next_graph_ = 0;
};

}  // namespace plimsoll
