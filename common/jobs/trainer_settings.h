#pragma once

#include <string>
#include <utility>
#include <vector>

#include "muster/v1/job.pb.h"

namespace muster {

// The fields that are set, as the names and texts that SetTrainerOption takes.
std::vector<std::pair<std::string, std::string>> TrainerSettings(const v1::TrainerSpec& trainer);

// The same as muster-trainer's flags.
std::vector<std::string> TrainerFlags(const v1::TrainerSpec& trainer);

}  // namespace muster
