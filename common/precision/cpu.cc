#include "common/precision/cpu.h"

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>

namespace muster {
namespace {

std::string Trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r");
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r") - first + 1);
}

}  // namespace

CpuDescription ParseCpuInfo(std::istream& cpuinfo) {
  CpuDescription cpu = {.model = "CPU", .facts = {}};
  for (std::string line; std::getline(cpuinfo, line);) {
    const size_t colon = line.find(':');
    if (colon == std::string::npos) continue;
    const std::string key = Trimmed(line.substr(0, colon));
    const std::string value = Trimmed(line.substr(colon + 1));
    if (key == "model name" || key == "cpu") cpu.model = value;
    if (key == "flags" || key == "Features") {
      std::istringstream words(value);
      cpu.facts.cpu_flags.assign(std::istream_iterator<std::string>(words), {});
      break;
    }
  }
  return cpu;
}

CpuDescription DescribeHostCpu() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  CpuDescription cpu = ParseCpuInfo(cpuinfo);
  // oneDNN reads its older prefix too, and prefers the newer.
  for (const char* variable : {"DNNL_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA"}) {
    if (const char* limit = std::getenv(variable)) cpu.facts.cpu_isa_limit = limit;
  }
  return cpu;
}

}  // namespace muster
