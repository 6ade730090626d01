#pragma once

#include <cstdint>
#include <span>

#include "core/memory/device_layout.hpp"
#include "core/memory/host_layout.hpp"
#include "core/schedule/scheduler.hpp"
#include "core/support/waiter.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

// Runs a model's encoder on a batch of items of one size: windows of audio, or tiles of an image. Nothing else may run
// between the first upload of a batch and its last call, unless it has paused. Only reads and downloads wait for the
// device, and what runs against a deadline.
class Encoder {
 public:
  Encoder(const ModelSpec& spec, const Capacity& capacity, const DeviceLayout& layout, kernels::Device& device)
      : spec_(spec),
        layout_(layout),
        device_(device),
        batch_(capacity.encoder_batch),
        may_pause_(capacity.sliced_encoder > 0) {}

  // Against a deadline, a batch is one item. If the plan keeps the activations apart, a call that runs ops then pauses
  // after the first that ends too late, and returns false. The same call goes on from there.
  void set_deadline(Deadline deadline) { deadline_ = deadline; }
  int64_t batch() const { return deadline_ != Deadline::max() || is_paused() ? 1 : batch_; }
  bool is_paused() const { return next_instruction_ > 0; }
  void abandon() {
    next_instruction_ = 0;
    next_frame_ = 0;
  }

  // Audio is encoded in two halves. Between them, a window's output may be read; or it may be written, in
  // place of the first half. Audio that is spliced is encoded only as far as `samples` reach, and one window at a time.
  void upload_features(int64_t window, std::span<const float> features, int64_t samples);
  bool encode_audio(int64_t windows);
  bool remember(std::span<const RequestId> requests);
  int64_t output_bytes() const {
    return layout_.audio_output.count / batch_ * layout_.audio_output.width * int64_t{sizeof(float)};
  }
  void read_output(int64_t window, int64_t offset, std::span<std::byte> to);
  void write_output(int64_t window, int64_t offset, std::span<const std::byte> from);

  // Images: first the patches, a whole number of tokens at a time; then the items; then their output. Tokens and places
  // count through the batch.
  void upload_patches(int64_t first_token, std::span<const float> patches);
  bool encode_items(const ItemTables& tables, int64_t items);
  void download_embeddings(int64_t first_place, std::span<std::byte> rows);

 private:
  // Each item has `share` of the `whole` that a tensor's rows were laid out for.
  struct Batch {
    int64_t items = 0;
    int64_t share = 1;
    int64_t whole = 1;
    int64_t windows = 0;                  // Of an item's windowed attention.
    std::span<const RequestId> requests;  // Whose memories the items become.
    std::span<const GridPosition> grid;   // Of an item's patches.
    int64_t seen_rows = 0;                // Above 0, attention sees only so many of an item's rows.
  };

  bool run(std::span<const Instruction> program, const Batch& batch);
  bool encode_blocks();
  void upload_lookups(const Instruction& instruction, const kernels::Op& op, const Batch& batch);
  void attend(kernels::Attention op, const Batch& batch);
  void run_by_item(const kernels::Op& op, bool on_memory, const Batch& batch);

  template <class Values>
  void upload(kernels::Address to, const Values& values) {
    device_.upload(to, std::as_bytes(std::span(values)));
  }

  const ModelSpec& spec_;
  const DeviceLayout& layout_;
  kernels::Device& device_;
  int64_t batch_;
  bool may_pause_;
  Deadline deadline_ = Deadline::max();
  size_t next_instruction_ = 0;
  int64_t frames_ = 0;  // Of the window of spliced audio.
  int64_t next_frame_ = 0;
  kernels::AttentionSpan uploaded_span_;  // The second of those on the device, from which all follow.
};

}  // namespace plimsoll
