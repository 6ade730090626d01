#include "core/schedule/prefix_cache.hpp"

#include <sodium/core.h>
#include <sodium/crypto_generichash_blake2b.h>

namespace plimsoll {
namespace {

int64_t buckets_for(int64_t pages) { return (pages + 1) / 2; }

}  // namespace

// With the chain in the salt, a page of 32 tokens is one block of the hash.
PrefixDigest next_digest(const PrefixDigest& prefix, std::span<const int32_t> page) {
  static_assert(sizeof(PrefixDigest) == crypto_generichash_blake2b_SALTBYTES);
  PrefixDigest next;
  crypto_generichash_blake2b_salt_personal(reinterpret_cast<uint8_t*>(next.data()), sizeof(next),
                                           reinterpret_cast<const uint8_t*>(page.data()), page.size_bytes(), nullptr, 0,
                                           reinterpret_cast<const uint8_t*>(prefix.data()), nullptr);
  return next;
}

int64_t PrefixCache::memory_bytes(int64_t pages) {
  return pages * int64_t{sizeof(Entry)} + buckets_for(pages) * int64_t{sizeof(PageId)};
}

PrefixCache::PrefixCache(int32_t pages) : entries_(pages), buckets_(buckets_for(pages), kNoPage) {
  PLIMSOLL_CHECK(sodium_init() >= 0);  // Picks the code for this CPU.
}

PageId PrefixCache::enter(const PrefixDigest& prefix, int32_t group, PageId page) {
  PLIMSOLL_CHECK(!contains(page));
  if (const PageId equal = find(prefix, group); equal != kNoPage) return equal;
  PageId& first = buckets_[bucket_of(prefix, group)];
  entries_[page] = {.prefix = prefix, .group = group, .next_in_bucket = first};
  first = page;
  return page;
}

void PrefixCache::forget(PageId page) {
  if (!contains(page)) return;
  PageId* link = &buckets_[bucket_of(entries_[page].prefix, entries_[page].group)];
  while (*link != page) link = &entries_[*link].next_in_bucket;
  *link = entries_[page].next_in_bucket;
  entries_[page] = {};
}

void PrefixCache::rename(PageMove move) {
  if (!contains(move.from)) return;
  const Entry entry = entries_[move.from];
  forget(move.from);
  enter(entry.prefix, entry.group, move.to);
}

PageId PrefixCache::find(const PrefixDigest& prefix, int32_t group) const {
  if (buckets_.empty()) return kNoPage;
  for (PageId page = buckets_[bucket_of(prefix, group)]; page != kNoPage; page = entries_[page].next_in_bucket) {
    if (entries_[page].prefix == prefix && entries_[page].group == group) return page;
  }
  return kNoPage;
}

}  // namespace plimsoll
