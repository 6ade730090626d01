// One model's part of the cache that is shared with huggingface_hub:
//
//   models--OWNER--MODEL/blobs/DIGEST            contents
//                       /snapshots/COMMIT/FILE   a link to a blob
//                       /.no_exist/COMMIT/FILE   an empty file, for one that the commit lacks
//                       /refs/REVISION           the commit of a branch or a tag
//                       /trees/COMMIT.json       the commit's files; only huggingface_hub writes it
//   .locks/models--OWNER--MODEL/DIGEST.lock
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

// Every name has passed its check in names.hpp.
class HubCache {
 public:
  HubCache(const std::filesystem::path& cache, std::string_view model);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blob_folder() const { return folder_ / "blobs"; }
  std::filesystem::path lock_folder() const { return folder_.parent_path() / ".locks" / folder_.filename(); }

  std::optional<std::string> commit_of(std::string_view revision) const;
  std::optional<std::filesystem::path> find(std::string_view commit, std::string_view file) const;
  bool has_weights(std::string_view commit) const;
  bool is_writable() const;
  // Of every commit, and of downloads that were broken off.
  int64_t stored_bytes() const;

  // Whether the commit has a file that is not cached; nullopt if that was never recorded.
  std::optional<bool> exists_on_hub(std::string_view commit, std::string_view file) const;

  // These two only save later requests, so a cache that cannot be written is no error.
  void record_commit(std::string_view revision, std::string_view commit) const;
  void record_absence(std::string_view commit, std::string_view file) const;

  // Puts a blob into the snapshot.
  std::filesystem::path link(std::string_view commit, std::string_view file, std::string_view digest) const;

 private:
  std::filesystem::path folder_;
};

// The names of the models that have a folder in the cache, in order.
std::vector<std::string> cached_models(const std::filesystem::path& cache);

}  // namespace plimsoll
