// An inventory: the facts of a machine that a file describes. The same keys make a simulated node,
// a node of a pool, and one of the simulator's fleet. Needs no Protocol Buffers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/config/document.h"
#include "common/precision/rules.h"

namespace muster {

struct Inventory {
  struct Gpu {
    DeviceFacts facts;
    std::string model;  // Printable, and never empty.
    int64_t memory_bytes = 0;
    double speed = 0;  // In V100s; 0 is what is usual. Only the simulator and pools use it.
    int64_t count = 1;
  };

  struct Python {
    std::string version;
    std::map<std::string, std::string> packages;
    std::string torch_backend;
    std::string torch_runtime;
    std::vector<std::string> torch_archs;
  };

  std::optional<int64_t> cpus;
  std::optional<int64_t> memory_bytes;
  std::optional<int64_t> disk_bytes;
  DeviceFacts cpu;
  std::vector<Gpu> gpus;
  std::map<std::string, std::string> labels;
  std::string driver;
  std::string cuda;
  std::string rocm;
  std::optional<Python> python;
};

// Reads the inventory's keys along with `others`. Any fault is recorded in the field's document.
Inventory ReadInventory(const config::Field& field, std::vector<config::Key> others = {});

}  // namespace muster
