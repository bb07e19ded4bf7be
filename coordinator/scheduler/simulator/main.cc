#include <cstdio>
#include <string>
#include <vector>

#include "coordinator/scheduler/simulator/command.h"

int main(int argc, char** argv) {
  const absl::StatusOr<std::string> output =
      muster::simulator::RunCommand(std::vector<std::string>(argv + 1, argv + argc));
  if (!output.ok()) {
    std::fprintf(stderr, "error: %s\n", std::string(output.status().message()).c_str());
    return 2;
  }
  if (std::fputs(output->c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    std::perror("error: cannot write the report");
    return 1;
  }
  return 0;
}
