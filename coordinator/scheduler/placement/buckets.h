// Nodes sorted by a small count, such as their free GPUs of one class.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace muster::scheduler {

using NodeId = int;

// One bit for each node and count, so that a cycle can afford a copy of its own.
class NodeBuckets {
 public:
  // A node whose count is 0 is in no bucket.
  void Move(NodeId node, int from, int to) {
    if (from > 0) Flip(node, from, -1);
    if (to > 0) Flip(node, to, 1);
  }

  int sum() const { return sum_; }
  // No node has more.
  int most() const { return static_cast<int>(buckets_.size()); }

  int NodesWithAtLeast(int count) const {
    int nodes = 0;
    for (; count <= most(); ++count) nodes += buckets_[count - 1].size;
    return nodes;
  }

  // Visits the nodes with just this count, by id, until `visit` returns true. Returns if it did.
  template <typename Visit>
  bool Any(int count, Visit visit) const {
    const Bucket& bucket = buckets_[count - 1];
    int left = bucket.size;
    for (size_t i = 0; left > 0; ++i) {
      for (uint64_t word = bucket.words[i]; word != 0; word &= word - 1, --left) {
        if (visit(static_cast<NodeId>(i * 64 + std::countr_zero(word)))) return true;
      }
    }
    return false;
  }

  // The same for all the counts, from the highest down.
  template <typename Visit>
  bool AnyFromMost(Visit visit) const {
    for (int count = most(); count > 0; --count) {
      if (Any(count, visit)) return true;
    }
    return false;
  }

 private:
  struct Bucket {
    std::vector<uint64_t> words;
    int size = 0;
  };

  void Flip(NodeId node, int count, int change) {
    if (most() < count) buckets_.resize(count);
    Bucket& bucket = buckets_[count - 1];
    if (std::ssize(bucket.words) <= node / 64) bucket.words.resize(node / 64 + 1);
    bucket.words[node / 64] ^= uint64_t{1} << (node % 64);
    bucket.size += change;
    sum_ += change * count;
  }

  std::vector<Bucket> buckets_;
  int sum_ = 0;
};

}  // namespace muster::scheduler
