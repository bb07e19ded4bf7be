#pragma once

#include <span>
#include <string_view>

namespace muster {

struct Asset {
  std::string_view name;
  std::string_view text;
};

// The files in assets/, as of the build.
std::span<const Asset> DashboardAssets();

}  // namespace muster
