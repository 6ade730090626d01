// A back end has two halves: Sizing, which the planner asks without any hardware, and Device, which executes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "kernels/ops.hpp"

namespace plimsoll::kernels {

// Addresses in the arguments are not looked at. Sizes are multiples of kAlignmentBytes.
class Sizing {
 public:
  virtual ~Sizing() = default;

  virtual int64_t matrix_bytes(const Matrix& matrix) const = 0;
  virtual int64_t cache_bytes(const KvCache& cache) const = 0;
  // Enough for this op and for the same op with fewer rows, spans or tokens.
  virtual int64_t workspace_bytes(const Op& op) const = 0;
  // What the device itself takes of host memory, such as the stacks of its threads.
  virtual int64_t host_overhead_bytes() const = 0;
  // Whether its ops take tensors of 16 bits, and their fused members.
  virtual bool has_half_activations() const { return false; }
};

// Ops that a device has kept, to run them again at less cost.
enum class GraphId : int32_t {};

// A point in a device's work.
enum class Fence : int64_t {};

// What a GPU's driver reports.
struct MemoryUse {
  int64_t free_bytes = 0;
  int64_t taken_bytes = 0;  // Since the device was opened.
};

struct StoredRows;  // See stored_rows.hpp.

// Calls take effect in order, but may return early: only downloads wait. None of them allocates.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Sizing& sizing() const = 0;
  // For people: "cpu (avx2, 2 threads)".
  virtual std::string description() const = 0;
  // For a report of a fault: "sm_90, driver for CUDA 13.0, ...". Empty if it runs on no one else's libraries.
  virtual std::string versions() const { return {}; }

  // Zeroed, resident memory that lives as long as the device. Throws std::bad_alloc when the system refuses it.
  virtual Address allocate(int64_t bytes) = 0;

  // Converts whole rows to the matrix's format and layout. Rows may come in any order and in any number at a time.
  virtual void load_rows(const Matrix& matrix, int64_t first_row, std::span<const float> values) = 0;
  virtual void load_quantized_rows(const Matrix& matrix, int64_t first_row, const QuantizedRows& rows) = 0;
  virtual void upload(Address to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, Address from) = 0;
  // Makes memory as `allocate` gave it.
  virtual void clear(Address start, int64_t bytes) {
    static constexpr std::array<std::byte, 4096> kZeros{};
    for (int64_t done = 0; done < bytes; done += std::ssize(kZeros)) {
      upload(start + done, std::span(kZeros).first(std::min(std::ssize(kZeros), bytes - done)));
    }
  }

  // Page-locked host memory, if the device converts weights itself: a checkpoint's bytes are then read straight into
  // it. The caller has it until its next call of anything but `load_stored_rows`.
  virtual std::span<std::byte> loading_buffer() { return {}; }
  // Like `load_rows`, from bytes in the loading buffer, which may be reused at once.
  virtual void load_stored_rows(const Matrix& /*matrix*/, int64_t /*first_row*/, const StoredRows& /*rows*/) {}

  virtual void run(const Op& op, Address workspace) = 0;

  // Whether calls do return early, so that it pays to queue the next step before reading the last.
  virtual bool is_asynchronous() const { return false; }
  virtual Fence fence() { return {}; }
  // Waits only for the calls before the fence. None since then may write what is read.
  virtual void download_after(Fence /*fence*/, std::span<std::byte> to, Address from) { download(to, from); }

  // A group of devices acts as one. An address stands for the same place in each member, a call goes to them all, and
  // `download` reads the first. A member is for loading what differs between them, and takes the group's addresses.
  virtual int members() const { return 1; }
  virtual Device& member(int /*index*/) { return *this; }
  // For when another member has failed, and from any thread: this one stops waiting for it, and its calls fail.
  virtual void abandon() noexcept {}

  // The rest is for start-up on a device whose libraries take memory when they first meet a shape.

  // Readies this op, and the same op with fewer rows. It may overwrite the op's output and the workspace.
  virtual void prepare(const Op& /*op*/, Address /*workspace*/) {}
  // The ops must have been prepared, and are not run. Nothing, if the device keeps no graphs.
  virtual std::optional<GraphId> capture(std::span<const Op> /*ops*/, Address /*workspace*/) { return std::nullopt; }
  // Like running the ops, on whatever their addresses now hold.
  virtual void replay(GraphId /*graph*/) {}
  // Waits for the device. Nothing, if its memory is the host's.
  virtual std::optional<MemoryUse> memory_use() { return std::nullopt; }
  // From now on, a call that would need more of the device's memory is a DeviceFault.
  virtual void seal() {}
};

}  // namespace plimsoll::kernels
