// Puts a rank's environment together, and expands `$NAME` in the job's `env`. Standard library
// only.
#pragma once

#include <map>
#include <string>

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {

// Linux refuses to start a program with a longer NAME=VALUE.
inline constexpr size_t kMaxVariableBytes = size_t{128} * 1024;
// How much text the expansion may put into all of the job's values together.
inline constexpr size_t kMaxGrowthBytes = size_t{1024} * 1024;

struct RankVariables {
  std::map<std::string, std::string> values;
  std::string too_long;  // The first name that met a limit. `values` is then of no use.
};

// `inherited` is like `environ`. docs/reference/runtime.md gives the rules.
RankVariables VariablesOf(const Plan& plan, const Plan::Rank& rank, const char* const* inherited);

}  // namespace muster::supervisor
