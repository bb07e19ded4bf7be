// What is wrong with a node or a device, in the same words whoever finds it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "common/text/words.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// A problem that the node already has is not added again.
inline v1::Problem& AddProblem(v1::Node& node, std::string_view description, std::string_view fix) {
  const auto known =
      std::ranges::find(*node.mutable_problems(), description, &v1::Problem::description);
  if (known != node.mutable_problems()->end()) return *known;
  v1::Problem& problem = *node.add_problems();
  problem.set_description(description);
  problem.set_fix(fix);
  return problem;
}

inline constexpr std::string_view kEccError = "uncorrectable ECC error";

inline std::string EccFault(int64_t errors) {
  return "has had " + Count(errors, kEccError) + "; reset it, or reboot";
}

}  // namespace muster
