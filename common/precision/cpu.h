// The facts about a CPU that the precision rules need.
#pragma once

#include <istream>
#include <string>

#include "common/precision/rules.h"

namespace muster {

struct CpuDescription {
  std::string model;
  DeviceFacts facts;
};

// Reads the first processor in text shaped like /proc/cpuinfo. Without a flag line it is fp32.
CpuDescription ParseCpuInfo(std::istream& cpuinfo);

// This machine's CPU, as this process's environment lets LibTorch use it.
CpuDescription DescribeHostCpu();

}  // namespace muster
