// Small hashes, for seeds and for telling things apart; no defence against a forger.
#pragma once

#include <cstdint>
#include <string_view>

namespace muster {

// FNV-1a.
constexpr uint64_t Hash(std::string_view bytes) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  return hash;
}

// A seed for one use of another seed, by SplitMix64's finalizer.
constexpr uint64_t MixHash(uint64_t seed, uint64_t use) {
  uint64_t bits = seed * 0x9E3779B97F4A7C15 + use;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

}  // namespace muster
