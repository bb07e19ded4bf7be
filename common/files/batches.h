#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace muster {

struct BatchLimits {
  size_t count = 0;
  int64_t bytes = 0;  // A larger item is a batch by itself.
};

// Cuts `items`, which must outlive the result, into consecutive runs.
template <typename Item, typename SizeOf>
std::vector<std::span<const Item>> SplitIntoBatches(const std::vector<Item>& items,
                                                    BatchLimits limits, const SizeOf& size_of) {
  std::vector<std::span<const Item>> batches;
  size_t start = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    const int64_t size = size_of(items[i]);
    if (i > start && (i - start == limits.count || size > limits.bytes - bytes)) {
      batches.emplace_back(&items[start], i - start);
      start = i;
      bytes = 0;
    }
    bytes += size;
  }
  if (start < items.size()) batches.emplace_back(&items[start], items.size() - start);
  return batches;
}

}  // namespace muster
