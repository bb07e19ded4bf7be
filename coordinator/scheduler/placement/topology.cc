#include "coordinator/scheduler/placement/topology.h"

#include <algorithm>

namespace muster::scheduler {
namespace {

constexpr std::string_view kLinksBestFirst[] = {"nvlink", "board", "switch",
                                                "bridge", "numa",  "system"};
constexpr int kUnknownDistance = std::size(kLinksBestFirst);

// Of the links within a set. A collective runs at the pace of its slowest.
struct LinkCost {
  int worst = 0;
  int total = 0;

  LinkCost operator+(const LinkCost& other) const {
    return {std::max(worst, other.worst), total + other.total};
  }
  auto operator<=>(const LinkCost&) const = default;
};

int Distance(const Node& node, int from, int to) {
  const std::vector<uint8_t>& distances = node.gpus[from].distances;
  return to < std::ssize(distances) ? distances[to] : kUnknownDistance;
}

int Loneliest(const Node& node, const std::vector<int>& free) {
  return *std::ranges::max_element(free, {}, [&](int gpu) {
    int nearest = kUnknownDistance;
    for (const int other : free) {
      if (other != gpu) nearest = std::min(nearest, Distance(node, gpu, other));
    }
    return nearest;
  });
}

// Adds the nearest GPU again and again. Trying every subset would take too long on 16 GPUs.
std::pair<LinkCost, std::vector<int>> GrowFrom(int seed, const Node& node,
                                               const std::vector<int>& free, int count) {
  std::vector<std::pair<LinkCost, int>> left;  // What adding each would cost.
  for (const int gpu : free) {
    if (gpu != seed) left.emplace_back(LinkCost(), gpu);
  }
  LinkCost cost;
  std::vector<int> chosen = {seed};
  while (std::ssize(chosen) < count) {
    for (auto& [extra, gpu] : left) {
      const int distance = Distance(node, chosen.back(), gpu);
      extra = extra + LinkCost{distance, distance};
    }
    const auto nearest = std::ranges::min_element(left);
    cost = cost + nearest->first;
    chosen.push_back(nearest->second);
    left.erase(nearest);
  }
  std::ranges::sort(chosen);
  return {cost, std::move(chosen)};
}

}  // namespace

uint8_t DistanceOf(std::string_view link) {
  if (link == "xgmi") link = "nvlink";
  return std::ranges::find(kLinksBestFirst, link) - std::begin(kLinksBestFirst);
}

std::vector<int> BestConnected(const Node& node, const std::vector<int>& free, int count) {
  const auto is_unlinked = [&](int gpu) { return node.gpus[gpu].distances.empty(); };
  if (count == std::ssize(free) || std::ranges::all_of(free, is_unlinked)) {
    return {free.begin(), free.begin() + count};
  }
  if (count == 1) return {Loneliest(node, free)};
  auto best = GrowFrom(free.front(), node, free, count);
  for (size_t i = 1; i < free.size() && best.first.worst > 0; ++i) {
    best = std::min(best, GrowFrom(free[i], node, free, count));
  }
  return best.second;
}

}  // namespace muster::scheduler
