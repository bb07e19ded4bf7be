// How much of this machine the process may use, container limits included.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/os/files.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// One of `count` equal parts of the machine's cards, cores and memory, counted from 0.
struct MachineShare {
  int index = 0;
  int count = 1;

  // Rounding up gives the first shares the remainder.
  int64_t FirstOf(int64_t total) const { return (total * index + count - 1) / count; }
  int64_t CountOf(int64_t total) const {
    return MachineShare{index + 1, count}.FirstOf(total) - FirstOf(total);
  }
};

// The vendors whose devices this muster-trainer cannot train on, `cpu` too if it is missing. It is
// told by the libraries that the file names, since starting it takes seconds.
std::vector<std::string> VendorsTrainerLacks(const fs::path& trainer);

// Its cores, its memory, its CPU device, and what its trainer cannot use.
v1::Node DescribeHost(MachineShare share = {});

// Changes with every reboot.
const std::string& BootId();

int64_t UsableMemoryBytes();
int64_t FreeDiskBytes(const fs::path& folder);
// Whether too little is left for new jobs. A disk that `was_full` needs twice as much to recover.
bool IsDiskFull(const fs::path& folder, bool was_full);

}  // namespace muster
