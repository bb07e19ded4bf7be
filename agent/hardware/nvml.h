// NVIDIA GPUs, through the driver's management library. It is loaded at run time, so that one
// binary serves machines with and without a driver.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "muster/v1/nodes.pb.h"

namespace muster {

struct NvidiaSurvey {
  std::string driver_version;
  std::string cuda_version;
  std::vector<v1::Device> gpus;  // In PCI order, which is also their `index`.
  // CUDA may count a card that is not listed here, so only UUIDs are sure to name the right ones.
  bool indices_are_unsure = false;
  std::vector<std::string> warnings;
};

// Empty, and without warnings, on a machine that has no NVIDIA card.
NvidiaSurvey SurveyNvidia();

// The cards that this value of CUDA_VISIBLE_DEVICES selects. Like CUDA, it stops at a bad entry.
std::vector<v1::Device> VisibleUnder(std::string_view mask, const std::vector<v1::Device>& gpus);

}  // namespace muster
