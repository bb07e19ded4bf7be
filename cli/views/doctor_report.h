#pragma once

#include <string>

#include "muster/v1/nodes.pb.h"

namespace muster::cli {

// What `muster doctor` prints: each device with its verdicts and speeds, the software, and then
// the problems with their fixes.
std::string FormatDoctorReport(const v1::Node& node);

}  // namespace muster::cli
