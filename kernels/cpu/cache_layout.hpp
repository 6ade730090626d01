#pragma once

#include <cstdint>

#include "kernels/cpu/layout.hpp"

namespace plimsoll::kernels::cpu {

inline constexpr int64_t kPageKeyPanels = kPageTokens / kPanelOutputs;
inline constexpr int64_t kValuePanelWeights = kPageTokens * kPanelOutputs;
inline constexpr int64_t kPageScaleBytes = kPageTokens * sizeof(float);

inline constexpr int64_t kPageSteps = kPageTokens / 2;

// No query, and no key or value of 16 bits, is longer than this before its codes are rounded.
inline constexpr float kMaxCodesLength = 32700;

// Codes of 16 bits leave no room for scales. Those are powers of two, whose exponents are split between the low bits of
// two of the key's codes: the first two for the key's, and the next two for the value's.
inline constexpr int32_t kScaleBits = 3;
inline constexpr int32_t kScaleBitsMask = (1 << kScaleBits) - 1;
inline constexpr int32_t kLeastScaleExponent = -55;
inline constexpr int32_t kNanScaleCode = (1 << 2 * kScaleBits) - 1;

// One head of one page, in codes of 8 or 16 bits. Each key and each value has a scale.
struct IntegerPage {
  float* scales;  // Only at 8 bits: the keys', then the values'.
  // Panels of [step][column][2], of which the last may have 8 columns. Step s has tokens s and s + kPageSteps.
  int8_t* values;
  int8_t* keys;  // Panels of [pair of columns][token][2].
};

// [head][page][keys, values]. At f16 both are panels: for keys the outputs are tokens and the steps are columns, and
// for values it is the other way round. Integers are as IntegerPage says.
class PackedCache {
 public:
  explicit PackedCache(const KvCache& cache) : cache_(cache) {}

  bool is_int8() const { return cache_.format == KvFormat::int8; }
  bool has_integers() const { return is_int8() || cache_.may_round; }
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

  IntegerPage integers_at(Address page) const {
    int8_t* values = pointer_to<int8_t>(page + (is_int8() ? 2 * kPageScaleBytes : 0));
    return {pointer_to<float>(page), values, values + kPageTokens * cache_.head_width * (is_int8() ? 1 : 2)};
  }

 private:
  int64_t key_bytes() const {
    const int64_t columns = kPageTokens * cache_.head_width;
    return is_int8() ? kPageScaleBytes + columns : columns * 2;
  }

  KvCache cache_;
};

}  // namespace plimsoll::kernels::cpu
