#pragma once

#include <cstdint>

#include "kernels/cpu/layout.hpp"

namespace plimsoll::kernels::cpu {

inline constexpr int64_t kPageKeyPanels = kPageTokens / kPanelOutputs;
inline constexpr int64_t kValuePanelWeights = kPageTokens * kPanelOutputs;
inline constexpr int64_t kPageScaleBytes = kPageTokens * sizeof(float);

// The keys, or the values, of one head in one page of an int8 cache.
struct Int8Tokens {
  Address data;
  int64_t width = 0;

  float* scales() const { return pointer_to<float>(data); }  // One a token.
  // For keys, [column][token]; for values, [token][column].
  int8_t* codes() const { return pointer_to<int8_t>(data + kPageScaleBytes); }
};

// [head][page][keys, values]. At f16 both are panels: for keys the outputs are tokens and the steps are columns, and
// for values it is the other way round.
class PackedCache {
 public:
  explicit PackedCache(const KvCache& cache) : cache_(cache) {}

  bool is_int8() const { return cache_.format == KvFormat::int8; }
  int64_t key_panel_weights() const { return cache_.head_width * kPanelOutputs; }
  int64_t value_panels() const { return divide_up(cache_.head_width, kPanelOutputs); }
  // Of one head.
  int64_t page_bytes() const {
    return key_bytes() + (is_int8() ? key_bytes() : value_panels() * kValuePanelWeights * 2);
  }
  int64_t bytes() const { return cache_.heads * cache_.pages * page_bytes(); }

  Address page_at(int64_t head, int64_t page) const {
    const int64_t head_pages = cache_.page_stride > 0 ? 1 : cache_.block_pages > 0 ? cache_.block_pages : cache_.pages;
    return cache_.data + (head * head_pages * page_bytes() + cache_.offset_of(page, page_bytes()));
  }

  uint16_t* keys(int64_t head, int64_t page) const { return pointer_to<uint16_t>(page_at(head, page)); }
  uint16_t* values(int64_t head, int64_t page) const { return pointer_to<uint16_t>(page_at(head, page) + key_bytes()); }

  Int8Tokens int8_keys(int64_t head, int64_t page) const { return {page_at(head, page), cache_.head_width}; }
  Int8Tokens int8_values(int64_t head, int64_t page) const {
    return {page_at(head, page) + key_bytes(), cache_.head_width};
  }

 private:
  int64_t key_bytes() const {
    const int64_t columns = kPageTokens * cache_.head_width;
    return is_int8() ? kPageScaleBytes + columns : columns * 2;
  }

  KvCache cache_;
};

}  // namespace plimsoll::kernels::cpu
