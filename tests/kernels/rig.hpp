#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>
#include <vector>

#include "kernels/cpu/cpu_device.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/host_access.hpp"
#include "kernels/reference/reference_device.hpp"
#include "tests/kernels/values.hpp"

namespace plimsoll::kernels {

// A device with unforgiving memory: all of it starts as NaN, rows have gaps between them and no alignment, and every
// run checks that nothing was written past the end of any buffer.
class Rig {
 public:
  Rig() : device_(make_reference_device()) {}
  explicit Rig(const CpuOptions& options) : device_(make_cpu_device(options)) {}

  Device& device() { return *device_; }

  Address allocate(int64_t bytes) {
    auto* memory = static_cast<std::byte*>(::operator new(bytes + kGuardBytes, kAlignment));
    std::memset(memory, 0xFF, bytes + kGuardBytes);
    buffers_.push_back({{memory, Release{}}, bytes});
    return address_of(memory);
  }

  template <typename T>
  Address upload(const std::vector<T>& values) {
    const Address address = allocate(std::ssize(values) * sizeof(T));
    device_->upload(address, std::as_bytes(std::span(values)));
    return address;
  }

  Rows blank_rows(int64_t count, int64_t width, int64_t gap = 3) {
    return {allocate((count * (width + gap) + 1) * 4) + 4, count, width, width + gap};
  }

  Rows rows(const Floats& values, int64_t width, int64_t gap = 3) {
    const Rows result = blank_rows(std::ssize(values) / width, width, gap);
    for (int64_t r = 0; r < result.count; ++r) std::memcpy(row_of(result, r), &values[r * width], width * 4);
    return result;
  }

  Matrix blank_matrix(int64_t outputs, int64_t inputs, WeightFormat format) {
    return {allocate(device_->sizing().matrix_bytes({{}, outputs, inputs, format})), outputs, inputs, format};
  }

  Matrix matrix(const Floats& values, int64_t inputs, WeightFormat format) {
    const Matrix result = blank_matrix(std::ssize(values) / inputs, inputs, format);
    device_->load_rows(result, 0, values);
    return result;
  }

  KvCache cache(int64_t pages, int64_t heads, int64_t head_width, KvFormat format = KvFormat::f16,
                bool may_round = false) {
    KvCache result = {{}, pages, heads, head_width, format, may_round};
    result.data = allocate(device_->sizing().cache_bytes(result));
    return result;
  }

  void run(const Op& op) {
    device_->run(op, allocate(device_->sizing().workspace_bytes(op)));
    for (const Buffer& buffer : buffers_) EXPECT_TRUE(is_untouched(buffer.memory.get() + buffer.bytes, kGuardBytes));
    buffers_.pop_back();
  }

  template <typename AnOp>
  Floats output_of(const AnOp& op) {
    run(op);
    const Rows& rows = op.output;
    Floats values;
    for (int64_t r = 0; r < rows.count; ++r) {
      values.insert(values.end(), row_of(rows, r), row_of(rows, r) + rows.width);
      EXPECT_TRUE(is_untouched(row_of(rows, r) + rows.width, (rows.stride - rows.width) * 4)) << "after row " << r;
    }
    return values;
  }

 private:
  static constexpr int64_t kGuardBytes = 1024;
  static constexpr std::align_val_t kAlignment{kAlignmentBytes};

  struct Release {
    void operator()(std::byte* memory) const { ::operator delete(memory, kAlignment); }
  };
  struct Buffer {
    std::unique_ptr<std::byte, Release> memory;
    int64_t bytes;
  };

  static bool is_untouched(const void* memory, int64_t bytes) {
    static const std::vector<uint8_t> kBlank(kGuardBytes, 0xFF);
    return std::memcmp(memory, kBlank.data(), bytes) == 0;
  }

  std::unique_ptr<Device> device_;
  std::vector<Buffer> buffers_;
};

// The processor's own, and then those of AVX-512 and AVX-VNNI in an emulator.
const std::vector<cpu::InstructionSet>& tested_instruction_sets();

// Runs once with each of those.
class CpuTest : public testing::TestWithParam<size_t> {
 protected:
  static Rig cpu(int threads = 2) {
    return Rig({.threads = threads, .instructions = &tested_instruction_sets()[GetParam()]});
  }
};

// For the instruction sets that must give the bits that AVX2 does.
class LikeAvx2Test : public CpuTest {
 protected:
  void SetUp() override {
    if (tested_instruction_sets().size() < 2 || std::string_view(tested_instruction_sets()[1].name) != "avx2")
      GTEST_SKIP() << "this processor has no AVX2";
  }
  static Rig avx2() { return Rig({.threads = 2, .instructions = &tested_instruction_sets()[1]}); }
};

#define PLIMSOLL_ON_INSTRUCTION_SETS_FROM(first, Suite)                                                   \
  INSTANTIATE_TEST_SUITE_P(Cpu, Suite, testing::Range(size_t{(first)}, tested_instruction_sets().size()), \
                           [](const auto& each) { return tested_instruction_sets()[each.param].name; })
#define PLIMSOLL_ON_EACH_INSTRUCTION_SET(Suite) PLIMSOLL_ON_INSTRUCTION_SETS_FROM(0, Suite)
#define PLIMSOLL_ON_EACH_SET_AFTER_AVX2(Suite) \
  PLIMSOLL_ON_INSTRUCTION_SETS_FROM(std::min<size_t>(2, tested_instruction_sets().size() - 1), Suite)

}  // namespace plimsoll::kernels
