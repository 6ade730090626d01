#include "kernels/cuda/cuda_device.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "kernels/cuda/attention/attention.hpp"
#include "kernels/cuda/graph.hpp"
#include "kernels/cuda/matmul/matmuls.hpp"
#include "kernels/cuda/matmul/weights.hpp"
#include "kernels/cuda/operations.hpp"
#include "kernels/cuda/sizing/cuda_sizing.hpp"
#include "kernels/cuda/stored_weights.hpp"
#include "kernels/cuda/transfers.hpp"
#include "kernels/cuda/versions.hpp"
#include "kernels/host_access.hpp"

namespace plimsoll::kernels::cuda {
namespace {

// CUDA 12.4, or driver 550. Earlier ones take 64 KiB for each kernel of a graph, which no plan allows for.
constexpr int kLeastDriverForGraphs = 12040;

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, int members, const cudaDeviceProp& properties, const GpuOptions& options,
             std::unique_ptr<Collectives> collectives)
      : sizing_(make_cuda_sizing(members)),
        name_(properties.name),
        stream_(make_stream()),
        context_{stream_.get(), index, properties.multiProcessorCount, properties.major * 10 + properties.minor},
        transfers_(stream_.get(), options),
        matmuls_(make_matmuls(context_)),
        collectives_(std::move(collectives)),
        free_at_start_bytes_(free_bytes()) {}

  ~CudaDevice() override {
    static_cast<void>(cudaSetDevice(context_.member));
    static_cast<void>(cudaStreamSynchronize(stream_.get()));
  }

  const Sizing& sizing() const override { return *sizing_; }
  std::string description() const override { return name_; }
  std::string versions() const override { return describe_versions(context_.compute_capability); }

  Address allocate(int64_t bytes) override {
    enter_unsealed("an allocation");
    Owned<void*, cudaFree> arena;
    const cudaError_t status = cudaMalloc(arena.out(), std::max(bytes, kAlignmentBytes));
    if (status == cudaErrorMemoryAllocation) {
      static_cast<void>(cudaGetLastError());
      throw DeviceFull("GPU " + std::to_string(context_.member) + " has " + std::to_string(free_bytes() >> 20) +
                       " MiB free, and the plan needs " + std::to_string(divide_up(bytes, 1 << 20)) +
                       " MiB more; another process may have taken memory since the plan was made");
    }
    check(status, "cudaMalloc");
    check(cudaMemsetAsync(arena.get(), 0, bytes, stream_.get()), "cudaMemsetAsync");
    return address_of(arenas_.emplace_back(std::move(arena)).get());
  }

  void load_rows(const Matrix& matrix, int64_t first_row, std::span<const float> values) override {
    cuda::load_rows(enter(), transfers_, matrix, first_row, values);
  }

  void load_quantized_rows(const Matrix& matrix, int64_t first_row, const QuantizedRows& rows) override {
    cuda::load_quantized_rows(enter(), transfers_, matrix, first_row, rows);
  }

  std::span<std::byte> loading_buffer() override {
    enter();
    return transfers_.lend_ring();
  }

  void load_stored_rows(const Matrix& matrix, int64_t first_row, const StoredRows& rows) override {
    cuda::load_stored_rows(enter(), transfers_, matrix, first_row, rows);
  }

  void upload(Address to, std::span<const std::byte> from) override {
    enter();
    transfers_.upload(pointer_to<void>(to), from);
  }

  void download(std::span<std::byte> to, Address from) override {
    enter();
    transfers_.download(to, pointer_to<void>(from));
    // An aborted collective ends with no error, and a wrong result.
    collectives_->check_health();
  }

  void clear(Address start, int64_t bytes) override {
    enter();
    check(cudaMemsetAsync(pointer_to<void>(start), 0, bytes, stream_.get()), "cudaMemsetAsync");
  }

  void run(const Op& op, Address workspace) override {
    const Context context = enter(workspace);
    std::visit([&](const auto& chosen) { dispatch(context, chosen); }, op);
  }

  bool is_asynchronous() const override { return true; }

  Fence fence() override {
    enter();
    return transfers_.fence();
  }

  void download_after(Fence fence, std::span<std::byte> to, Address from) override {
    enter();
    transfers_.download_after(fence, to, pointer_to<void>(from));
    collectives_->check_health();
  }

  void abandon() noexcept override { collectives_->abandon(); }

  void prepare(const Op& op, Address workspace) override {
    enter_unsealed("preparing an op");
    if (const auto* linear = std::get_if<Linear>(&op)) matmuls_->prepare(enter(workspace), *linear);
    if (const auto* attention = std::get_if<Attention>(&op)) sdpa_.prepare(enter(workspace), *attention);
  }

  std::optional<GraphId> capture(std::span<const Op> ops, Address workspace) override {
    enter_unsealed("capturing a graph");
    int driver = 0;
    check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
    if (driver < kLeastDriverForGraphs) return std::nullopt;
    graphs_.push_back(capture_graph(stream_.get(), [&] {
      for (const Op& op : ops) run(op, workspace);
    }));
    return static_cast<GraphId>(graphs_.size() - 1);
  }

  void replay(GraphId graph) override {
    enter();
    collectives_->check_health();
    check(cudaGraphLaunch(graphs_.at(static_cast<size_t>(graph)).get(), stream_.get()), "a graph's launch");
  }

  std::optional<MemoryUse> memory_use() override {
    enter();
    const int64_t free = free_bytes();
    return MemoryUse{free, free_at_start_bytes_ - free};
  }

  void seal() override { is_sealed_ = true; }

 private:
  // Makes this the calling thread's GPU.
  Context enter(Address workspace = {}) const {
    check(cudaSetDevice(context_.member), "cudaSetDevice");
    Context context = context_;
    context.workspace = pointer_to<std::byte>(workspace);
    return context;
  }

  void enter_unsealed(std::string_view call) const {
    if (is_sealed_) fail(call, "the GPU's memory is fixed once the engine is ready");
    enter();
  }

  int64_t free_bytes() const {
    check(cudaStreamSynchronize(stream_.get()), "the GPU's work");
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return static_cast<int64_t>(free);
  }

  void dispatch(const Context& context, const Linear& op) { matmuls_->run(context, op); }
  void dispatch(const Context& context, const Attention& op) { cuda::run(context, op, sdpa_); }
  void dispatch(const Context& context, const SumShards& op) { collectives_->run(context, op); }
  void dispatch(const Context& context, const JoinShards& op) { collectives_->run(context, op); }
  static void dispatch(const Context&, const MapRows&) { fail("an own op of a plugin", "it runs only on the CPU"); }
  static void dispatch(const Context& context, const auto& op) { cuda::run(context, op); }

  std::unique_ptr<Sizing> sizing_;
  std::string name_;
  Stream stream_;
  Context context_;
  Transfers transfers_;
  std::unique_ptr<Matmuls> matmuls_;
  Sdpa sdpa_;
  std::vector<Owned<void*, cudaFree>> arenas_;
  std::unique_ptr<Collectives> collectives_;
  std::vector<Graph> graphs_;
  int64_t free_at_start_bytes_;
  bool is_sealed_ = false;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(int index, int members, const cudaDeviceProp& properties,
                                         const GpuOptions& options, std::unique_ptr<Collectives> collectives) {
  check(cudaSetDevice(index), "cudaSetDevice");
  return std::make_unique<CudaDevice>(index, members, properties, options, std::move(collectives));
}

}  // namespace plimsoll::kernels::cuda
