// Conversions and an exponential without branches or calls, so that loops over them vectorize.
#pragma once

#include <cstdint>

namespace muster::MUSTER_ISA {

enum class Bf16 : uint16_t {};

inline float Load(float value) { return value; }
inline float Load(Bf16 value) {
  return __builtin_bit_cast(float, static_cast<uint32_t>(value) << 16);
}

inline void Store(float& place, float value) { place = value; }
inline void Store(Bf16& place, float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t to_even = bits + 0x7FFF + (bits >> 16 & 1);
  place = static_cast<Bf16>((__builtin_isnan(value) ? 0x7FC00000 : to_even) >> 16);
}

// Within two units in the last place, and NaN for NaN. It stays far from the ends of fp32's range,
// where later products would turn denormal and slow.
inline float Exp(float x) {
  constexpr float kLimit = 50;
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves an integer in the low bits.
  const float bounded = x < -kLimit ? -kLimit : x > kLimit ? kLimit : x;
  const float shifted = bounded * 1.44269504F + kRounder;
  const float twos = shifted - kRounder;
  const float r = bounded - twos * 0.693359375F + twos * 2.12194440e-4F;
  float series = 1.0F / 5040;
  series = series * r + 1.0F / 720;
  series = series * r + 1.0F / 120;
  series = series * r + 1.0F / 24;
  series = series * r + 1.0F / 6;
  series = series * r + 0.5F;
  series = series * r + 1;
  series = series * r + 1;
  return series * __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, shifted) + 127) << 23);
}

template <typename T>
float Largest(const T* values, int64_t count) {
  float largest = Load(values[0]);
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; ++i) {
    const float value = Load(values[i]);
    largest = value > largest ? value : largest;
  }
  return largest;
}

}  // namespace muster::MUSTER_ISA
