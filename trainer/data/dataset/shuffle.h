// Seeded randomness that is the same on every machine and needs no state.
#pragma once

#include <cstdint>

namespace muster {

// Also serves as a running hash, though as no defence against a forger.
inline uint64_t Mix(uint64_t state, uint64_t value) {
  uint64_t bits = (state * 0x9E3779B97F4A7C15 ^ value) + 0x632BE59BD9B4E019;
  bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93;
  bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93;
  return bits ^ bits >> 32;
}

// Where `index` goes in the permutation of 0 to `count` - 1 that `key` picks.
int64_t Shuffled(int64_t index, int64_t count, uint64_t key);

}  // namespace muster
