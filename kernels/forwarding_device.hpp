#pragma once

#include <memory>
#include <string>
#include <utility>

#include "kernels/device.hpp"

namespace plimsoll::kernels {

// Passes every call on to another device. A subclass overrides those that it watches or changes.
class ForwardingDevice : public Device {
 public:
  explicit ForwardingDevice(std::unique_ptr<Device> inner) : owned_(std::move(inner)), inner_(owned_.get()) {}
  // One that outlives this.
  explicit ForwardingDevice(Device* inner) : inner_(inner) {}

  const Sizing& sizing() const override { return inner_->sizing(); }
  std::string description() const override { return inner_->description(); }
  std::string versions() const override { return inner_->versions(); }
  Address allocate(int64_t bytes) override { return inner_->allocate(bytes); }
  void load_rows(const Matrix& matrix, int64_t first_row, std::span<const float> values) override {
    inner_->load_rows(matrix, first_row, values);
  }
  void load_quantized_rows(const Matrix& matrix, int64_t first_row, const QuantizedRows& rows) override {
    inner_->load_quantized_rows(matrix, first_row, rows);
  }
  void upload(Address to, std::span<const std::byte> from) override { inner_->upload(to, from); }
  void download(std::span<std::byte> to, Address from) override { inner_->download(to, from); }
  void clear(Address start, int64_t bytes) override { inner_->clear(start, bytes); }
  std::span<std::byte> loading_buffer() override { return inner_->loading_buffer(); }
  void load_stored_rows(const Matrix& matrix, int64_t first_row, const StoredRows& rows) override {
    inner_->load_stored_rows(matrix, first_row, rows);
  }
  void run(const Op& op, Address workspace) override { inner_->run(op, workspace); }
  bool is_asynchronous() const override { return inner_->is_asynchronous(); }
  Fence fence() override { return inner_->fence(); }
  void download_after(Fence fence, std::span<std::byte> to, Address from) override {
    inner_->download_after(fence, to, from);
  }
  int members() const override { return inner_->members(); }
  Device& member(int index) override { return members() > 1 ? inner_->member(index) : *this; }
  void abandon() noexcept override { inner_->abandon(); }
  void prepare(const Op& op, Address workspace) override { inner_->prepare(op, workspace); }
  std::optional<GraphId> capture(std::span<const Op> ops, Address workspace) override {
    return inner_->capture(ops, workspace);
  }
  void replay(GraphId graph) override { inner_->replay(graph); }
  std::optional<MemoryUse> memory_use() override { return inner_->memory_use(); }
  void seal() override { inner_->seal(); }

 private:
  std::unique_ptr<Device> owned_;
  Device* inner_;
};

}  // namespace plimsoll::kernels
