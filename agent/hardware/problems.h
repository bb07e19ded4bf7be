#pragma once

#include <string_view>

#include "muster/v1/nodes.pb.h"

namespace muster {

inline v1::Problem& AddProblem(v1::Node& node, std::string_view description, std::string_view fix) {
  v1::Problem& problem = *node.add_problems();
  problem.set_description(description);
  problem.set_fix(fix);
  return problem;
}

}  // namespace muster
