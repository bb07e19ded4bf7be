#include "agent/hardware/probe/cache.h"

#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/precision/precision.h"
#include "common/text/units.h"

namespace muster {
namespace {

// The file is this line, then a Node whose devices have a key for an id. The checksum keeps a
// flipped bit from becoming a verdict.
std::string FirstLine(std::string_view body) {
  return absl::StrCat("muster-measurements 1 ", DigestOf(body), "\n");
}

}  // namespace

std::string ProgramIdentity(const fs::path& program) {
  // Not the inode, which differs each time a container starts.
  struct stat info = {};
  if (::stat(program.c_str(), &info) != 0) return "missing";
  return absl::StrCat(info.st_size, " ", info.st_mtim.tv_sec, " ", info.st_mtim.tv_nsec);
}

std::string MeasurementKey(const v1::Node& node, const v1::Device& device,
                           const std::string& trainer_identity) {
  std::string facts;
  const auto add = [&facts](const absl::AlphaNum& fact) { absl::StrAppend(&facts, fact, "\n"); };
  add(trainer_identity);
  add(node.driver_version());
  add(node.cuda_version());
  add(node.rocm_version());
  add(device.id());
  add(device.vendor());
  add(device.model());
  add(device.arch());
  add(device.pci_id());
  add(device.unidentified() ? "unidentified" : "known");
  for (const std::string& precision : device.precisions()) add(precision);
  for (const Precision precision : kPrecisionsBestFirst) {
    const auto reason = device.precision_reasons().find(Name(precision));
    if (reason != device.precision_reasons().end()) add(reason->second);
  }
  return DigestOf(facts);
}

MeasurementsByKey LoadMeasurements(const fs::path& file) {
  const std::string content = ReadFile(file, kMiB).value_or("");
  const std::string_view body = std::string_view(content).substr(content.find('\n') + 1);
  v1::Node node;
  if (!content.starts_with(FirstLine(body)) || !node.ParseFromString(body)) return {};
  MeasurementsByKey measurements;
  for (const v1::Device& entry : node.devices()) measurements[entry.id()] = entry.measurement();
  return measurements;
}

absl::Status SaveMeasurements(const fs::path& file, const MeasurementsByKey& measurements) {
  v1::Node node;
  for (const auto& [key, measurement] : measurements) {
    v1::Device& entry = *node.add_devices();
    entry.set_id(key);
    *entry.mutable_measurement() = measurement;
  }
  const std::string body = node.SerializeAsString();
  return WritePrivateFile(file, FirstLine(body) + body);
}

}  // namespace muster
