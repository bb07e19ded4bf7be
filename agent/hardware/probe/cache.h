// The file in which measurements outlast the agent.
#pragma once

#include <map>
#include <string>

#include "common/os/files.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

using MeasurementsByKey = std::map<std::string, v1::Measurement>;

// Changes when the program is installed, replaced or removed.
std::string ProgramIdentity(const fs::path& program);

// A digest of everything on which a device's measurement depends.
std::string MeasurementKey(const v1::Node& node, const v1::Device& device,
                           const std::string& trainer_identity);

// Empty if the file is missing, damaged, of another version or larger than 1 MiB.
MeasurementsByKey LoadMeasurements(const fs::path& file);
absl::Status SaveMeasurements(const fs::path& file, const MeasurementsByKey& measurements);

}  // namespace muster
