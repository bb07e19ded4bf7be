#include <malloc.h>

#include <cstdlib>
#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

#include "trainer/distributed/gang.h"
#include "trainer/distributed/launch.h"
#include "trainer/loop/exit.h"
#include "trainer/loop/flags.h"
#include "trainer/loop/stop_signal.h"
#include "trainer/loop/train.h"
#include "trainer/probe/multiplier.h"
#include "trainer/probe/probe.h"

namespace muster {
namespace {

// glibc would hand each step's activations back to the kernel and fault them in again.
void KeepFreedMemory() {
#ifdef __GLIBC__
  if (std::getenv("MALLOC_MMAP_THRESHOLD_") != nullptr) return;  // The user has tuned it.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
}

ExitCode PrintProbe() {
  DieOnStopSignal();
  const ProbeReport report = Probe(OpenMultiplier);
  std::cout << report.json << "\n";
  return report.measured ? ExitCode::kDone : ExitCode::kFailed;
}

ExitCode Run(const std::vector<std::string_view>& arguments) {
  const Command command = ParseFlags(arguments);
  switch (command.action) {
    case Command::Action::kHelp:
      std::cout << HelpText();
      return ExitCode::kDone;
    case Command::Action::kVersion:
      std::cout << "muster-trainer " MUSTER_VERSION " with " << DescribeBackends() << "\n";
      return ExitCode::kDone;
    case Command::Action::kProbe:
      return PrintProbe();
    case Command::Action::kTrain:
      break;
  }
  KeepFreedMemory();
  return Train(command.options, ReadLaunchEnvironment());
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  using muster::ExitCode;
  try {
    return static_cast<int>(muster::Run({argv + 1, argv + argc}));
  } catch (const muster::InputError& error) {
    std::cerr << "error: " + std::string(error.what()) + "\n";
    return static_cast<int>(ExitCode::kBadInput);
  } catch (const std::exception& error) {
    std::cerr << "error: " + std::string(error.what()) + "\n";
    return static_cast<int>(ExitCode::kFailed);
  }
}
