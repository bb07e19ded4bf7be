// /proc/cpuinfo, whole or one processor of it, and the output of lscpu.
#include <algorithm>
#include <set>
#include <sstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/text.h"
#include "agent/hardware/discovery/gpu.h"
#include "common/devices/device.h"
#include "common/precision/cpu.h"
#include "common/status/macros.h"

namespace muster::discovery {
namespace {

constexpr int kMaxCpus = 65536;

struct Listing {
  std::string text;  // As the kernel would have printed it.
  std::set<std::string> keys;
  std::string last_key;
  int processors = 0;
  int flag_lines = 0;
  std::string last_flags;
  bool repeats_flags = false;  // The last line of flags is the same as the one before.
  int stated_cpus = 0;
};

Listing Parse(const std::vector<Line>& lines) {
  Listing listing;
  for (const Line& line : lines) {
    const size_t colon = line.text.find(':');
    if (colon == line.text.npos) {
      // A terminal or a mail program has wrapped the long line of flags.
      if (listing.last_key == "flags") absl::StrAppend(&listing.text, " ", line.text);
      continue;
    }
    const std::string_view name = absl::StripAsciiWhitespace(line.text.substr(0, colon));
    const std::string_view value = absl::StripAsciiWhitespace(line.text.substr(colon + 1));
    std::string key = absl::AsciiStrToLower(name);
    int number = 0;
    const bool is_number = absl::SimpleAtoi(value, &number);
    if (key == "features") key = "flags";
    if (key == "flags")
      listing.repeats_flags = std::exchange(listing.last_flags, value) == value && !value.empty();
    listing.processors += key == "processor" && (is_number || (name == key && IsBlankedOut(value)));
    listing.flag_lines += key == "flags";
    if (key == "cpu(s)" || key == "# processors") listing.stated_cpus = number;
    absl::StrAppend(&listing.text, "\n", key, ": ", value);
    listing.last_key = *listing.keys.insert(std::move(key)).first;
  }
  return listing;
}

absl::Status CheckComplete(const Listing& listing, const Line& last) {
  const auto cut_off = [](std::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat("the CPU listing is cut off: ", why,
                     "; on that machine, run `cat /proc/cpuinfo > cpu.txt`"));
  };
  const auto has = [&](const char* key) { return listing.keys.contains(key); };
  // Only a cut in the flags would change the verdict, and all processors have the same.
  const bool may_lack_flags = listing.last_key == "flags" && !listing.repeats_flags;
  const bool is_in_key = listing.last_key != "flags" && !absl::StrContains(last.text, ':');
  // On POWER these say what the CPU is, and more always follows.
  const bool is_in_model = listing.last_key == "cpu" || listing.last_key == "clock";
  if (!last.ended && listing.processors > 0 && (may_lack_flags || is_in_key || is_in_model)) {
    return cut_off(absl::StrCat("it stops in the middle of line ", last.number));
  }
  // POWER, RISC-V and MIPS have no flags, and each has a key of its own.
  if (!has("flags") && !has("cpu") && !has("isa") && !has("byte order")) {
    return cut_off("it has no `flags` or `Features` line");
  }
  // Old Arm kernels print the features once, after all the processors.
  if (listing.flag_lines > 0 && listing.flag_lines < listing.processors &&
      (listing.flag_lines > 1 || !has("hardware"))) {
    return cut_off("its last processor has no flags");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Node> ReadCpuInfo(std::string_view text) {
  const std::vector<Line> lines = NonBlankLines(text);
  const Listing listing = Parse(lines);
  std::istringstream stream(absl::StrCat(listing.text, "\n"));
  CpuDescription cpu = ParseCpuInfo(stream);
  for (std::string& flag : cpu.facts.cpu_flags) absl::AsciiStrToLower(&flag);
  const auto has_flag = [&](const char* flag) {
    return std::ranges::count(cpu.facts.cpu_flags, flag) > 0;
  };
  // Many listings have a vendor_id or a model name, so it takes a key that only CPUs have as well.
  const auto has_any = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys, [&](const char* key) { return listing.keys.contains(key); });
  };
  const bool names_cpu = has_any({"model name", "vendor_id"}) &&
                         has_any({"cpu family", "cpu mhz", "cpu(s)", "bogomips", "byte order"});
  const bool has_cpu_flags =
      has_flag("fpu") || has_flag("fp") ||
      (has_any({"model name"}) && (has_flag("sse2") || has_flag("avx2") || has_flag("asimd")));
  if (listing.processors == 0 && !names_cpu && !has_cpu_flags) {
    return OtherFormat();
  }
  RETURN_IF_ERROR(CheckComplete(listing, lines.back()));
  const int cpus = std::max({listing.processors, listing.flag_lines, listing.stated_cpus, 1});
  if (cpus > kMaxCpus) {
    return absl::InvalidArgumentError(
        absl::StrCat("it shows more than the limit of ", kMaxCpus, " processors"));
  }
  v1::Node node;
  node.set_cpus(cpus);
  v1::Device& device = *node.add_devices() = ClassifyDevice(cpu.facts, Label(cpu.model));
  device.set_id("cpu");
  return node;
}

}  // namespace muster::discovery
