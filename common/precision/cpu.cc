#include "common/precision/cpu.h"

#include <cctype>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>

namespace muster {
namespace {

std::string Trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r");
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r") - first + 1);
}

// Arm kernels print the core's maker and part number in place of a name.
std::string ArmCoreName(const std::string& implementer, const std::string& part) {
  struct Core {
    std::string_view implementer, part, name;
  };
  // clang-format off
  constexpr Core kCores[] = {
      {"0x41", "0xd03", "Arm Cortex-A53"},   {"0x41", "0xd05", "Arm Cortex-A55"},
      {"0x41", "0xd07", "Arm Cortex-A57"},   {"0x41", "0xd08", "Arm Cortex-A72"},
      {"0x41", "0xd0b", "Arm Cortex-A76"},   {"0x41", "0xd41", "Arm Cortex-A78"},
      {"0x41", "0xd42", "Arm Cortex-A78AE"}, {"0x41", "0xd85", "Arm Cortex-X925"},
      {"0x41", "0xd87", "Arm Cortex-A725"},  {"0x41", "0xd0c", "Arm Neoverse N1"},
      {"0x41", "0xd49", "Arm Neoverse N2"},  {"0x41", "0xd8e", "Arm Neoverse N3"},
      {"0x41", "0xd40", "Arm Neoverse V1"},  {"0x41", "0xd4f", "Arm Neoverse V2"},
      {"0x41", "0xd84", "Arm Neoverse V3"},  {"0x41", "0xd83", "Arm Neoverse V3AE"},
      {"0x43", "0x0af", "Cavium ThunderX2"}, {"0x46", "0x001", "Fujitsu A64FX"},
      {"0x48", "0xd01", "Kunpeng 920"},      {"0x4e", "0x004", "NVIDIA Carmel"},
      {"0x6d", "0xd49", "Azure Cobalt 100"}, {"0xc0", "0xac3", "AmpereOne"},
      {"0xc0", "0xac4", "AmpereOne"},
  };
  // clang-format on
  for (const Core& core : kCores) {
    if (core.implementer == implementer && core.part == part) return std::string(core.name);
  }
  if (implementer == "0x61") return "Apple silicon";
  return "Arm CPU (implementer " + implementer + ", part " + part + ")";
}

std::string ModelName(std::map<std::string, std::string>& values) {
  const std::string& name = values["model name"];
  // Some Arm kernels give every core the name "ARMv8 Processor".
  if (!name.empty() && !name.starts_with("ARMv")) return name;
  if (values.contains("cpu part"))
    return ArmCoreName(values["cpu implementer"], values["cpu part"]);
  if (!name.empty()) return name;
  // As in "POWER9 (architected), altivec supported".
  const std::string& cpu = values["cpu"];
  if (cpu.starts_with("POWER")) return "IBM " + cpu.substr(0, cpu.find_first_of(" ,"));
  return cpu.empty() ? "CPU" : cpu;
}

}  // namespace

CpuDescription ParseCpuInfo(std::istream& cpuinfo) {
  std::map<std::string, std::string> values;
  for (std::string line; std::getline(cpuinfo, line);) {
    const size_t colon = line.find(':');
    if (colon == std::string::npos) continue;
    std::string key = Trimmed(line.substr(0, colon));
    for (char& c : key) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (key == "features") key = "flags";
    if (key == "processor" && values.contains("flags")) break;
    values.emplace(key, Trimmed(line.substr(colon + 1)));
  }
  CpuDescription cpu = {.model = ModelName(values), .facts = {}};
  std::istringstream words(values["flags"]);
  cpu.facts.cpu_flags.assign(std::istream_iterator<std::string>(words), {});
  return cpu;
}

CpuDescription DescribeHostCpu() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  CpuDescription cpu = ParseCpuInfo(cpuinfo);
  // oneDNN reads its older prefix too, and prefers the newer.
  for (const char* variable : {"DNNL_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA"}) {
    const char* limit = std::getenv(variable);
    if (limit != nullptr && *limit != '\0') cpu.facts.cpu_isa_limit = limit;
  }
  return cpu;
}

}  // namespace muster
