#include "trainer/data/dataset/shuffle.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace muster {

// A Feistel network permutes a power of four; repeating it leads back into the range.
int64_t Shuffled(int64_t index, int64_t count, uint64_t key) {
  constexpr int kRounds = 6;
  const int half = std::max<int>((std::bit_width(static_cast<uint64_t>(count)) + 1) / 2, 3);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  uint64_t value = index;
  do {
    uint64_t left = value >> half;
    uint64_t right = value & mask;
    for (int round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (Mix(Mix(key, round), right) & mask));
    }
    value = left << half | right;
  } while (std::cmp_greater_equal(value, count));
  return static_cast<int64_t>(value);
}

}  // namespace muster
