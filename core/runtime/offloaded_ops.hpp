#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/memory/device_layout.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

// Runs the ops whose weights or KV cache are on the host, and carries their tensors from the GPUs and back. It has a
// CPU device for each GPU of a group, with that GPU's share of the weights.
class OffloadedOps {
 public:
  OffloadedOps(kernels::Device& gpus, int64_t threads_for_each);

  // For allocating, loading and copying pages.
  kernels::Device& cpus() { return *cpus_; }

  // `op` is the instruction's, with the rows of this step, whose block table has so many entries. Waits for the
  // GPUs' work so far, and for the CPU's.
  void run(const Instruction& instruction, const kernels::Op& op, const HostRooms& rooms, int64_t table_entries = 0);

 private:
  void fetch(const kernels::Rows& from, kernels::Address to);
  void fetch_tables(const kernels::Op& op, const HostRooms& rooms, int64_t table_entries);
  void send(kernels::Address from, const kernels::Rows& to);

  kernels::Device& gpus_;
  std::unique_ptr<kernels::Device> cpus_;
  std::vector<uint16_t> halves_;
  std::vector<float> floats_;
};

}  // namespace plimsoll
