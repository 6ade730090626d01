#include "core/runtime/offloaded_ops.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "core/memory/offload.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "kernels/group/device_group.hpp"
#include "kernels/number_formats.hpp"

namespace plimsoll {
namespace {

using kernels::Address;
using kernels::DataType;
using kernels::Rows;

std::unique_ptr<kernels::Device> make_cpus(int members, int threads) {
  std::vector<std::unique_ptr<kernels::Device>> cpus(members);
  for (auto& cpu : cpus) cpu = kernels::make_cpu_device({.threads = threads});
  return kernels::make_device_group(std::move(cpus));
}

// Calls `visit(on_gpu, on_host, elements)` for runs of neighbouring elements, each of which fits the buffers.
template <class Visit>
void for_each_run(const Rows& rows, Address room, const Visit& visit) {
  const int64_t total = rows.count * rows.width;
  const int64_t unbroken = rows.stride == rows.width ? total : rows.width;
  for (int64_t done = 0; done < total;) {
    const int64_t count = std::min(kCrossingElements, unbroken - done % unbroken);
    const int64_t place = done / rows.width * rows.stride + done % rows.width;
    visit(rows.data + place * element_bytes(rows.type), room + done * int64_t{sizeof(float)}, count);
    done += count;
  }
}

// Blocks of a fixed length become vector code. The buffers are whole blocks long.
template <auto convert, class From, class To>
void convert_all(const From* __restrict from, To* __restrict to, int64_t count) {
  constexpr int64_t kBlock = 64;
  static_assert(kCrossingElements % kBlock == 0);
  for (int64_t first = 0; first < count; first += kBlock) {
    for (int64_t i = 0; i < kBlock; ++i) to[first + i] = convert(from[first + i]);
  }
}

}  // namespace

OffloadedOps::OffloadedOps(kernels::Device& gpus, int64_t threads_for_each)
    : gpus_(gpus),
      cpus_(make_cpus(gpus.members(), static_cast<int>(threads_for_each))),
      halves_(kCrossingElements),
      floats_(kCrossingElements) {}

void OffloadedOps::run(const Instruction& instruction, const kernels::Op& op, const HostRooms& rooms,
                       int64_t table_entries) {
  const OpTensors tensors = tensors_of(op);
  if (tensors.input.count == 0) return;
  if (!instruction.has_host_input) fetch(tensors.input, rooms.input);
  if (tensors.other.data) fetch(tensors.other, rooms.other);
  fetch_tables(op, rooms, table_entries);
  const kernels::Op own = as_host_op(op, rooms);
  cpus_->run(own, rooms.workspace);
  if (const auto* linear = std::get_if<kernels::Linear>(&op); linear != nullptr && linear->is_gated) {
    const Rows both = tensors_of(own).output;
    const int64_t width = tensors.output.width;
    const Rows product = floats_like(tensors.output, instruction.keeps_output ? rooms.input : rooms.output);
    cpus_->run(kernels::Activate{slice_columns(both, 0, width), linear->activation, product,
                                 slice_columns(both, width, width)},
               rooms.workspace);
  }
  if (tensors.output.data && !instruction.keeps_output) send(rooms.output, tensors.output);
}

void OffloadedOps::fetch(const Rows& from, Address to) {
  for (int member = 0; member < gpus_.members(); ++member) {
    for_each_run(from, to, [&](Address on_gpu, Address on_host, int64_t count) {
      const std::span<std::byte> floats = std::as_writable_bytes(std::span(floats_).first(count));
      const std::span<std::byte> halves = std::as_writable_bytes(std::span(halves_).first(count));
      gpus_.member(member).download(from.type == DataType::f32 ? floats : halves, on_gpu);
      if (from.type == DataType::f16) convert_all<kernels::from_f16>(halves_.data(), floats_.data(), count);
      if (from.type == DataType::bf16) convert_all<kernels::from_bf16>(halves_.data(), floats_.data(), count);
      cpus_->member(member).upload(on_host, floats);
    });
  }
}

void OffloadedOps::fetch_tables(const kernels::Op& op, const HostRooms& rooms, int64_t table_entries) {
  // f32 crosses bit for bit, so it can stand for i32.
  const auto fetch_words = [&](Address from, int64_t words, Address to) { fetch({from, 1, words, words}, to); };
  if (const auto* store = std::get_if<kernels::StoreKv>(&op))
    fetch_words(store->slots, store->keys.count, rooms.row_table);
  const auto* attention = std::get_if<kernels::Attention>(&op);
  if (attention == nullptr) return;
  constexpr int64_t kSpanWords = sizeof(kernels::AttentionSpan) / int64_t{sizeof(int32_t)};
  fetch_words(attention->spans, attention->span_count * kSpanWords, rooms.spans);
  fetch_words(attention->block_table, table_entries, rooms.block_table);
  if (attention->row_ends) fetch_words(attention->row_ends, attention->queries.count, rooms.row_table);
}

void OffloadedOps::send(Address from, const Rows& to) {
  for (int member = 0; member < gpus_.members(); ++member) {
    for_each_run(to, from, [&](Address on_gpu, Address on_host, int64_t count) {
      const std::span<std::byte> floats = std::as_writable_bytes(std::span(floats_).first(count));
      const std::span<std::byte> halves = std::as_writable_bytes(std::span(halves_).first(count));
      cpus_->member(member).download(floats, on_host);
      if (to.type == DataType::f16) convert_all<kernels::to_f16>(floats_.data(), halves_.data(), count);
      if (to.type == DataType::bf16) convert_all<kernels::to_bf16>(floats_.data(), halves_.data(), count);
      gpus_.member(member).upload(on_gpu, to.type == DataType::f32 ? floats : halves);
    });
  }
}

}  // namespace plimsoll
