#include "core/runtime/weight_loader.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>

#include "core/graph/expert_tensors.hpp"
#include "core/memory/weight_formats.hpp"
#include "core/runtime/quantized_loader.hpp"
#include "core/runtime/random.hpp"
#include "core/runtime/staging.hpp"
#include "core/runtime/weight_sharding.hpp"
#include "core/runtime/weight_stream.hpp"

namespace plimsoll {
namespace {

const std::string& stored_name(const TensorRef& tensor, const Checkpoint& checkpoint) {
  const bool has_other = checkpoint.find(tensor.name) == nullptr && checkpoint.find(tensor.other_name) != nullptr;
  return has_other ? tensor.other_name : tensor.name;
}

const TensorInfo& require_tensor(const TensorRef& tensor, const Checkpoint& checkpoint) {
  std::vector<int64_t> shape = tensor.stored_shape.value_or(tensor.shape);
  if (!tensor.picked_rows.empty()) shape.front() = tensor.stored_rows;
  if (tensor.transposed) std::reverse(shape.begin(), shape.end());
  return checkpoint.require(stored_name(tensor, checkpoint), shape);
}

// Reads one tensor, a piece at a time. A transposed one is read in whole rows, through `strip`.
class TensorReader {
 public:
  TensorReader(const TensorRef& tensor, const Checkpoint* checkpoint, std::span<float> strip = {})
      : tensor_(tensor),
        checkpoint_(checkpoint),
        stored_(checkpoint != nullptr && !tensor.name.empty() ? &require_tensor(tensor, *checkpoint) : nullptr),
        random_(std::hash<std::string>()(tensor.name)),
        // Keeps activations from growing from layer to layer.
        reach_(std::sqrt(3.0F / static_cast<float>(tensor.shape.size() == 1 ? tensor.rows() : tensor.row_width()))) {
    if (stored_ != nullptr && tensor.transposed) strip_.emplace(*checkpoint, *stored_, strip);
  }

  void seek(int64_t row) { position_ = row * tensor_.row_width(); }

  void read(std::span<float> values) {
    if (strip_) {
      read_columns(*strip_, values);
    } else if (stored_ != nullptr && !tensor_.picked_rows.empty()) {
      read_picked(values);
    } else if (stored_ != nullptr) {
      checkpoint_->read(*stored_, position_, values);
    } else if (!tensor_.name.empty()) {
      for (float& value : values) value = random_.centred(reach_);
    } else if (tensor_.constant.empty()) {
      std::fill(values.begin(), values.end(), 0.0F);
    } else {
      PLIMSOLL_CHECK(position_ + std::ssize(values) <= std::ssize(tensor_.constant));
      std::copy_n(tensor_.constant.begin() + position_, values.size(), values.begin());
    }
    position_ += std::ssize(values);
  }

 private:
  void read_picked(std::span<float> rows) const {
    const int64_t width = tensor_.row_width();
    for (int64_t done = 0; done < std::ssize(rows); done += width) {
      checkpoint_->read(*stored_, tensor_.picked_rows[(position_ + done) / width] * width, rows.subspan(done, width));
    }
  }

  void read_columns(ColumnStrip<float>& strip, std::span<float> rows) const {
    const int64_t width = tensor_.row_width();
    const int64_t count = std::ssize(rows) / width;
    const float* columns = strip.columns(position_ / width, count);
    for (int64_t input = 0; input < width; ++input) {
      for (int64_t row = 0; row < count; ++row) rows[row * width + input] = columns[input * strip.stride() + row];
    }
  }

  const TensorRef& tensor_;
  const Checkpoint* checkpoint_;
  const TensorInfo* stored_;
  std::optional<ColumnStrip<float>> strip_;
  Random random_;
  float reach_;
  int64_t position_ = 0;
};

// A convolution is stored as [channel][tap], and multiplies whole input rows: [tap][channel].
void put_taps_first(std::span<float> rows, int64_t taps, std::span<float> spare_row) {
  const int64_t channels = std::ssize(spare_row) / taps;
  for (; !rows.empty(); rows = rows.subspan(spare_row.size())) {
    std::copy_n(rows.begin(), spare_row.size(), spare_row.begin());
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) rows[tap * channels + channel] = spare_row[channel * taps + tap];
    }
  }
}

// The mean square of each input's weights, over a sample of the rows in which each has a mean square of 1.
std::span<const float> measure_inputs(const TensorRef& part, const Checkpoint* checkpoint, std::span<float> staging) {
  constexpr int64_t kSampleRows = 512;
  constexpr int64_t kRunRows = 16;
  const MatrixStaging sizes = staging_for(part);
  const std::span<float> room = take_words<float>(staging, sizes.piece_words);
  const std::span<float> means = take_words<float>(staging, sizes.row_words);
  TensorReader reader(part, checkpoint, take_words<float>(staging, sizes.strip_words));
  std::fill(means.begin(), means.end(), 0.0F);
  int64_t measured_rows = 0;
  for (int64_t first = 0; first < part.rows(); first += kRunRows * divide_up(part.rows(), kSampleRows)) {
    std::span<float> rows = room.first(std::min(kRunRows, part.rows() - first) * means.size());
    reader.seek(first);
    reader.read(rows);
    for (; !rows.empty(); rows = rows.subspan(means.size())) {
      const std::span<const float> row = rows.first(means.size());
      const double squares =
          std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(), [](double x) { return x * x; });
      if (squares == 0) continue;
      const double factor = static_cast<double>(row.size()) / squares;
      for (size_t i = 0; i < row.size(); ++i) means[i] += static_cast<float>(factor * row[i] * row[i]);
      ++measured_rows;
    }
  }
  for (float& mean : means) mean /= static_cast<float>(std::max<int64_t>(measured_rows, 1));
  return means;
}

// A trained model gives small weights to the inputs whose activations are huge, and those are where errors do most
// harm. So each input's weights are brought to one size before they are rounded. Stacked parts have an equal say.
void find_input_scales(const TensorStack& parts, const Checkpoint* checkpoint, std::span<float> staging,
                       std::span<float> scales) {
  constexpr float kMaxMeanSquare = 256;  // Keeps an input that one part ignores from swamping the others' blocks.
  const float power = 0.5F / static_cast<float>(parts.size());
  std::fill(scales.begin(), scales.end(), 1.0F);
  for (const TensorRef& part : parts) {
    const std::span<const float> means = measure_inputs(part.whole(), checkpoint, staging);
    for (size_t i = 0; i < scales.size(); ++i) {
      scales[i] *= std::pow(std::clamp(means[i], 1 / kMaxMeanSquare, kMaxMeanSquare), power);
    }
  }
}

// Each row is multiplied by `input_factors`, if there are any.
void load_part(const TensorRef& part, const Checkpoint* checkpoint, const kernels::Matrix& matrix, int64_t first_row,
               std::span<const float> input_factors, std::span<float> staging, kernels::Device& device) {
  const MatrixStaging sizes = staging_for(part);
  const std::span<float> room = take_words<float>(staging, sizes.piece_words);
  const std::span<float> spare_row = take_words<float>(staging, sizes.row_words);
  const std::span<float> share = take_words<float>(staging, sizes.share_words);
  const TensorRef whole = part.whole();
  const int64_t width = whole.row_width();
  TensorReader reader(whole, checkpoint, take_words<float>(staging, sizes.strip_words));
  const auto read = [&](int64_t row, int64_t rows) {
    const std::span<float> piece = room.first(rows * width);
    reader.seek(row);
    reader.read(piece);
    if (part.shape.size() == 3) put_taps_first(piece, part.shape[2], spare_row);
    for (auto weights = piece.begin(); !input_factors.empty() && weights != piece.end();) {
      weights = std::transform(input_factors.begin(), input_factors.end(), weights, weights, std::multiplies());
    }
  };
  const auto give = [&](const RowShard& shard) {
    shard.device.load_rows(matrix, first_row + shard.own_row,
                           shard.take(room, width, part.column_cut, matrix.inputs, share));
  };
  shard_rows(part, {sizes.piece_rows, checkpoint != nullptr, read, [&] { std::ranges::fill(room, 0.0F); }}, device,
             give);
}

// A member takes the scales of its own columns. Columns of zeros may have any.
void upload_input_scales(const kernels::Matrix& matrix, const Cut& cut, std::span<const float> scales,
                         kernels::Device& device) {
  if (cut.whole == 0) return device.upload(matrix.input_scales, std::as_bytes(scales));
  for (int member = 0; member < device.members(); ++member) {
    const int64_t start = std::min(cut.start_of(member, matrix.inputs), cut.end);
    device.member(member).upload(matrix.input_scales,
                                 std::as_bytes(scales.subspan(start, std::min(matrix.inputs, cut.end - start))));
  }
}

// Leaves to the stream, if there is one, the parts that it takes.
void load_matrix(const MatrixSlot& slot, const Checkpoint* checkpoint, std::span<float> staging, WeightStream* stream,
                 kernels::Device& device) {
  const kernels::Matrix& matrix = slot.matrix;
  const TensorRef& first = slot.parts.front();
  const std::span<float> input_factors =
      take_words<float>(staging, matrix.input_scales ? first.whole().row_width() : 0);
  if (matrix.input_scales) {
    find_input_scales(slot.parts, checkpoint, staging, input_factors);
    upload_input_scales(matrix, first.column_cut, input_factors, device);
    for (float& factor : input_factors) factor = 1 / factor;
  }
  int64_t first_row = 0;
  for (const TensorRef& part : slot.parts) {
    const bool is_quantized = has_groups(matrix.format);
    if (stream != nullptr && stream->add(part, stored_tensors(part, *checkpoint), matrix, first_row)) {
      if (is_quantized) load_input_order(part, *checkpoint, matrix, staging, device);
    } else if (is_quantized) {
      load_quantized_part(part, checkpoint, matrix, first_row, staging, device);
    } else {
      load_part(part, checkpoint, matrix, first_row, input_factors, staging, device);
    }
    first_row += part.rows();
  }
}

void load_vector(const VectorSlot& slot, const Checkpoint* checkpoint, std::span<float> staging,
                 kernels::Device& device) {
  int64_t first = 0;
  for (const TensorRef& part : slot.parts) {
    const TensorRef whole = part.whole();
    TensorReader reader(whole, checkpoint);
    const int64_t width = whole.row_width();
    const int64_t piece_rows = std::min(std::ssize(staging) / width, whole.rows());
    const auto read = [&](int64_t row, int64_t rows) {
      reader.seek(row);
      reader.read(staging.first(rows * width));
      if (part.offset == 0) return;
      for (float& value : staging.first(rows * width)) value += part.offset;
    };
    const auto clear = [&] { std::ranges::fill(staging.first(piece_rows * width), 0.0F); };
    shard_rows(part, {piece_rows, checkpoint != nullptr, read, clear}, device, [&](const RowShard& shard) {
      shard.device.upload(slot.data + (first + shard.own_row) * width * int64_t{sizeof(float)},
                          std::as_bytes(staging.subspan(shard.piece_row * width, shard.rows * width)));
    });
    first += part.rows();
  }
}

// Calls `load(tensors, member)` for each member that has any of the experts.
template <class Load>
void share_experts(const TensorStack& parts, kernels::Device& device, const Load& load) {
  const auto [count, held] = parts.front().experts;
  for (int member = 0; member * held < count; ++member) {
    load(tensors_of_experts(parts, member * held, std::min(count, (member + 1) * held)), device.member(member));
  }
}

// Each such matrix has a stream of its own, so that no list holds the tensors of every expert.
void load_experts(const MatrixSlot& slot, const Checkpoint* checkpoint, std::span<float> staging,
                  kernels::Device& device) {
  share_experts(slot.parts, device, [&](TensorStack tensors, kernels::Device& member) {
    const MatrixSlot own{std::move(tensors), slot.matrix};
    std::optional<WeightStream> stream;
    if (checkpoint != nullptr && !member.loading_buffer().empty()) stream.emplace(*checkpoint, member);
    load_matrix(own, checkpoint, staging, stream ? &*stream : nullptr, member);
    if (stream) stream->run();
  });
}

// The largest matrix that a checkpoint holds as floats: the output matrix, or the token table if that is quantised.
const TensorRef& largest_unquantized(const ModelSpec& spec) {
  if (!spec.pools() && spec.output_matrix.scheme.method == QuantScheme::Method::none) return spec.output_matrix;
  for (const Node& node : spec.decoder.nodes) {
    if (node.kind == NodeKind::embed_tokens) return node.matrix.front();
  }
  return spec.output_matrix;
}

}  // namespace

kernels::WeightFormat half_format_of(const ModelSpec& spec, const Checkpoint* checkpoint) {
  const TensorInfo* largest =
      checkpoint != nullptr ? checkpoint->find(stored_name(largest_unquantized(spec), *checkpoint)) : nullptr;
  return largest != nullptr && largest->type == StoredType::bf16 ? kernels::WeightFormat::bf16
                                                                 : kernels::WeightFormat::f16;
}

std::vector<const TensorInfo*> stored_tensors(const TensorRef& part, const Checkpoint& checkpoint) {
  if (part.scheme.method != QuantScheme::Method::none) return quantized_tensors(part.whole(), checkpoint);
  if (part.name.empty()) return {};
  return {&require_tensor(part.whole(), checkpoint)};
}

void check_weights(const WeightSlots& slots, const Checkpoint& checkpoint) {
  const auto check = [&](const TensorStack& parts) {
    for_each_tensor_of(parts, [&](const TensorRef& part) { stored_tensors(part, checkpoint); });
  };
  for (const MatrixSlot& slot : slots.matrices) check(slot.parts);
  for (const VectorSlot& slot : slots.vectors) check(slot.parts);
}

void load_weights(const WeightSlots& slots, const Checkpoint* checkpoint, std::span<float> staging,
                  kernels::Device& device) {
  std::optional<WeightStream> stream;
  if (checkpoint != nullptr && !device.loading_buffer().empty()) stream.emplace(*checkpoint, device);
  for (const MatrixSlot& slot : slots.matrices) {
    if (slot.parts.front().experts.count > 0) {
      load_experts(slot, checkpoint, staging, device);
    } else {
      load_matrix(slot, checkpoint, staging, stream ? &*stream : nullptr, device);
    }
  }
  for (const VectorSlot& slot : slots.vectors) {
    if (slot.parts.front().experts.count > 0) {
      share_experts(slot.parts, device, [&](TensorStack tensors, kernels::Device& member) {
        load_vector({std::move(tensors), slot.data}, checkpoint, staging, member);
      });
    } else {
      load_vector(slot, checkpoint, staging, device);
    }
  }
  if (stream) stream->run();
}

}  // namespace plimsoll
