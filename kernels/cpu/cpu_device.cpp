#include "kernels/cpu/cpu_device.hpp"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layout.hpp"
#include "kernels/cpu/operations.hpp"
#include "kernels/cpu/resident_memory.hpp"

namespace plimsoll::kernels {
namespace {

class CpuSizing final : public Sizing {
 public:
  explicit CpuSizing(int threads) : threads_(threads) {
    if (threads < 1) throw std::invalid_argument("the CPU needs at least 1 thread, not " + std::to_string(threads));
  }

  int64_t matrix_bytes(const Matrix& matrix) const override { return cpu::PackedMatrix(matrix).bytes(); }
  int64_t cache_bytes(const KvCache& cache) const override { return cpu::PackedCache(cache).bytes(); }
  int64_t host_overhead_bytes() const override { return cpu::ThreadPool::overhead_bytes(threads_); }

  int64_t workspace_bytes(const Op& op) const override {
    if (const auto* linear = std::get_if<Linear>(&op)) return cpu::workspace_bytes(*linear, threads_);
    if (const auto* experts = std::get_if<Experts>(&op)) return cpu::workspace_bytes(*experts, threads_);
    if (const auto* attention = std::get_if<Attention>(&op)) return cpu::workspace_bytes(*attention, threads_);
    if (const auto* select = std::get_if<Select>(&op)) return cpu::workspace_bytes(*select, threads_);
    if (const auto* map = std::get_if<MapRows>(&op)) return cpu::workspace_bytes(*map, threads_);
    return 0;
  }

 private:
  int threads_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const CpuOptions& options)
      : sizing_(options.threads),
        instructions_(options.instructions != nullptr ? *options.instructions : cpu::instruction_sets().back()),
        pool_(options.threads) {}

  const Sizing& sizing() const override { return sizing_; }

  std::string description() const override {
    const char* noun = pool_.threads() == 1 ? " thread)" : " threads)";
    return std::string("cpu (") + instructions_.name + ", " + std::to_string(pool_.threads()) + noun;
  }

  Address allocate(int64_t bytes) override {
    return address_of(arenas_.emplace_back(cpu::map_resident(bytes, pool_)).get());
  }

  void load_rows(const Matrix& matrix, int64_t first_row, std::span<const float> values) override {
    cpu::load_rows(context({}), matrix, first_row, values);
  }

  void load_quantized_rows(const Matrix& matrix, int64_t first_row, const QuantizedRows& rows) override {
    cpu::load_quantized_rows(context({}), matrix, first_row, rows);
  }

  void upload(Address to, std::span<const std::byte> from) override {
    std::copy(from.begin(), from.end(), pointer_to<std::byte>(to));
  }

  void download(std::span<std::byte> to, Address from) override {
    std::copy_n(pointer_to<const std::byte>(from), to.size(), to.begin());
  }

  void run(const Op& op, Address workspace) override {
    std::visit([&](const auto& chosen) { cpu::run(context(workspace), chosen); }, op);
  }

 private:
  cpu::Context context(Address workspace) {
    return {pool_, instructions_.matmuls, instructions_.vectors, instructions_.dots, pointer_to<std::byte>(workspace)};
  }

  CpuSizing sizing_;
  cpu::InstructionSet instructions_;
  cpu::ThreadPool pool_;
  std::vector<cpu::ResidentMemory> arenas_;
};

}  // namespace

std::unique_ptr<Sizing> make_cpu_sizing(int threads) { return std::make_unique<CpuSizing>(threads); }

std::unique_ptr<Device> make_cpu_device(const CpuOptions& options) { return std::make_unique<CpuDevice>(options); }

}  // namespace plimsoll::kernels
