#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/checkpoint/input_file.hpp"
#include "core/checkpoint/model_files.hpp"
#include "core/checkpoint/safetensors.hpp"

namespace plimsoll {

// A model's weights: model.safetensors, or model.safetensors.index.json and its shards. Errors throw
// std::runtime_error naming the file and the tensor. Const members may be called from several threads at once.
class Checkpoint {
 public:
  // Downloads the weights if need be, and checks every header.
  explicit Checkpoint(ModelFiles& files);
  // One file of tensors, whatever its name.
  explicit Checkpoint(const std::filesystem::path& file);

  // Takes in the tensors of one more file, with `prefix` before their names.
  void add(const std::filesystem::path& file, std::string_view prefix);

  // Puts a tensor of floats in the place of any of that name. `type` says how exact they are. Pointers to tensors
  // lapse.
  void define(const std::string& name, std::vector<int64_t> shape, StoredType type,
              std::function<void(int64_t first_element, std::span<float> values)> compute);

  // Forgets the tensors with these names, and takes in other views of the files' bytes. Pointers to tensors lapse.
  void replace(std::vector<std::string> names, std::vector<TensorInfo> views);

  // Notes that tensors here are computed from those of another.
  void depend_on(std::shared_ptr<const Checkpoint> source) { sources_.push_back(std::move(source)); }
  // These two cover its own files and those that it depends on. See InputFile.
  void require_unchanged() const;
  int64_t open_files() const;

  std::span<const TensorInfo> tensors() const { return tensors_; }
  // Null if there is no such tensor.
  const TensorInfo* find(std::string_view name) const;

  // Throws unless the tensor is there, has this shape, and can be read as floats.
  const TensorInfo& require(std::string_view name, std::span<const int64_t> shape) const;
  // The same, for a tensor that must be of this type, as files spell it.
  const TensorInfo& require(std::string_view name, std::span<const int64_t> shape, std::string_view type_name) const;

  // Fills `values` from `first_element` on, exactly, and uses no other memory. NaN and infinity are refused as damage.
  void read(const TensorInfo& tensor, int64_t first_element, std::span<float> values) const;
  void read(const TensorInfo& tensor, int64_t first_element, std::span<int32_t> values) const;
  // The file's own bytes, whatever their type. Nothing is checked of their values. The tensor is not a computed one.
  void read_stored(const TensorInfo& tensor, int64_t first_byte, std::span<std::byte> bytes) const;

  // Throws "FILE: tensor 'NAME' PROBLEM".
  [[noreturn]] void refuse(const TensorInfo& tensor, std::string_view problem) const;

 private:
  const TensorInfo& require_shape(std::string_view name, std::span<const int64_t> shape) const;
  void require_floats(const TensorInfo& tensor) const;
  std::vector<TensorInfo> open_shard(const std::filesystem::path& path);
  void open_listed_shards(ModelFiles& files);

  std::filesystem::path listing_;  // The file that says which tensors there are.
  std::vector<InputFile> shards_;
  std::vector<std::shared_ptr<const Checkpoint>> sources_;
  std::vector<TensorInfo> tensors_;  // Sorted by name.
};

}  // namespace plimsoll
