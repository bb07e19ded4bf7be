// Chooses among one node's GPUs by how they are connected.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "coordinator/scheduler/placement/fleet.h"

namespace muster::scheduler {

// For a link's name in the API. Lower is better, and an unknown link is the worst.
uint8_t DistanceOf(std::string_view link);

// `count` of the `free` GPUs, ascending. A gang gets the set whose worst link is best. A lone rank
// gets the GPU that a gang would miss least. Ties go to the lowest indexes.
std::vector<int> BestConnected(const Node& node, const std::vector<int>& free, int count);

}  // namespace muster::scheduler
