#include <algorithm>
#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

#include "common/training/flags.h"
#include "common/training/input_error.h"
#include "common/training/json.h"
#include "trainer/data/hub/hub_source.h"
#include "trainer/data/preflight/preflight.h"

namespace muster {
namespace {

std::string Run(const std::vector<std::string_view>& arguments) {
  if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    return "Checks the model and the data of a muster-trainer run, and prints what it finds as "
           "JSON.\n\n"
           "Usage: muster-preflight --data=FILE [--FLAG=VALUE]...\n\n" +
           TrainerFlagsHelp();
  }
  const Findings findings = Preflight(ParseTrainerFlags(arguments));
  const Json fields = {
      {"model_config", findings.model_config},
      {"repository", findings.repository},
      {"steps", findings.steps},
      {"steps_estimated", findings.steps_estimated},
      {"notes", findings.notes},
  };
  return DumpJson(fields) + "\n";
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  try {
    return (std::cout << muster::Run({argv + 1, argv + argc})).flush() ? 0 : 1;
  } catch (const muster::InputError& error) {
    // A client whose job has a token as a secret leaves the check to the node.
    if (dynamic_cast<const muster::HubNeedsToken*>(&error) != nullptr) {
      std::cout << R"({"needs_token": true})" << "\n";
    }
    std::cerr << "error: " << error.what() << "\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
}
