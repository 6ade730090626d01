#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "core/schedule/page_pool.hpp"

namespace plimsoll {

inline constexpr PageId kNoPage = -1;

// Names a scope and the whole pages of tokens that follow it. It is a chain of BLAKE2b digests, so that nobody can
// craft a prompt that is taken for another's.
using PrefixDigest = std::array<uint64_t, 2>;
// Of no tokens. Scopes share nothing.
constexpr PrefixDigest root_of(uint64_t cache_scope) { return {cache_scope, 0}; }
PrefixDigest next_digest(const PrefixDigest& prefix, std::span<const int32_t> page);

// Finds a full page by the prefix that it ends and by its group of layers. Pages may be forgotten in any order.
class PrefixCache {
 public:
  static int64_t memory_bytes(int64_t pages);

  // With no pages, it finds nothing.
  explicit PrefixCache(int32_t pages);

  // Enters a page that is not in the cache and returns it; or returns its equal, if that is here already.
  PageId enter(const PrefixDigest& prefix, int32_t group, PageId page);
  void forget(PageId page);
  void rename(PageMove move);

  PageId find(const PrefixDigest& prefix, int32_t group) const;
  bool contains(PageId page) const { return !entries_.empty() && entries_[page].group != kAbsent; }

 private:
  static constexpr int32_t kAbsent = -1;

  struct Entry {
    PrefixDigest prefix{};
    int32_t group = kAbsent;
    PageId next_in_bucket = kNoPage;
  };

  size_t bucket_of(const PrefixDigest& prefix, int32_t group) const { return (prefix[0] + group) % buckets_.size(); }

  std::vector<Entry> entries_;
  std::vector<PageId> buckets_;
};

}  // namespace plimsoll
