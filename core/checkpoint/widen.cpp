#include "core/checkpoint/widen.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "kernels/number_formats.hpp"

namespace plimsoll {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

// Loops of a fixed length over local arrays, with no branch or call, are what compilers vectorize on every target.
constexpr size_t kBlockElements = 64;
constexpr uint32_t kExponentMask = 0x7F800000;
constexpr uint32_t kExponentOne = 0x00800000;

uint32_t f32_bits(uint32_t stored) { return stored; }

uint32_t bf16_bits(uint16_t stored) { return std::bit_cast<uint32_t>(kernels::from_bf16(stored)); }

uint32_t f16_bits(uint16_t stored) { return std::bit_cast<uint32_t>(kernels::from_f16(stored)); }

// The stored form lies at the end of `values`, so that writing from the front never overtakes reading.
template <class Stored, uint32_t kToBits(Stored)>
[[gnu::flatten]] bool widen(const std::byte* stored, std::span<float> values) {
  uint32_t carries = 0;  // Adding one to an exponent of all ones carries into the sign bit.
  std::array<Stored, kBlockElements> narrow{};
  std::array<uint32_t, kBlockElements> wide{};
  const auto widen_block = [&](size_t first, size_t count) __attribute__((always_inline)) {
    std::memcpy(narrow.data(), stored + first * sizeof(Stored), count * sizeof(Stored));
    for (size_t i = 0; i < kBlockElements; ++i) {
      wide[i] = kToBits(narrow[i]);
      carries |= (wide[i] & kExponentMask) + kExponentOne;
    }
    if (sizeof(Stored) < sizeof(float)) std::memcpy(values.data() + first, wide.data(), count * sizeof(float));
  };
  size_t done = 0;
  for (; done + kBlockElements <= values.size(); done += kBlockElements) widen_block(done, kBlockElements);
  if (done < values.size()) widen_block(done, values.size() - done);
  return carries >> 31 == 0;
}

}  // namespace

std::span<std::byte> stored_bytes(StoredType type, std::span<float> values) {
  const size_t element_bytes = type == StoredType::f32 ? sizeof(uint32_t) : sizeof(uint16_t);
  return std::as_writable_bytes(values).last(values.size() * element_bytes);
}

bool widen_in_place(StoredType type, std::span<float> values) {
  const std::byte* stored = stored_bytes(type, values).data();
  if (type == StoredType::f16) return widen<uint16_t, f16_bits>(stored, values);
  if (type == StoredType::bf16) return widen<uint16_t, bf16_bits>(stored, values);
  return widen<uint32_t, f32_bits>(stored, values);
}

}  // namespace plimsoll
