#include <malloc.h>

#include <cstdlib>
#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

#include "common/training/flags.h"
#include "common/training/input_error.h"
#include "trainer/distributed/launch.h"
#include "trainer/distributed/process_group.h"
#include "trainer/loop/stop_signal.h"
#include "trainer/loop/train.h"
#include "trainer/probe/probe.h"
#include "trainer/probe/torch_matmul.h"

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

std::string HelpText() {
  return "Trains or fine-tunes a language model, alone or as one rank of a job.\n\n"
         "Usage: muster-trainer --data=FILE [--FLAG=VALUE]...\n\n" +
         TrainerFlagsHelp() +
         FlagHelpLine("--probe",
                      "time and check each precision on $MUSTER_DEVICE, and print JSON") +
         FlagHelpLine("--version", "print LibTorch's version and the backends of this build") +
         FlagHelpLine("--help", "print this text") +
         "\nThe model goes to $MUSTER_OUTPUT_DIR, or else to ./muster-output.\n\n"
         "Examples:\n"
         "  muster-trainer --data=notes.txt --steps=500\n"
         "  muster-trainer --data=chats.jsonl --model=HuggingFaceTB/SmolLM2-135M-Instruct\n"
         "  torchrun --no-python --nproc-per-node=2 muster-trainer --data=notes.txt\n";
}

ExitCode PrintProbe() {
  DieOnStopSignal();
  const ProbeReport report = Probe(OpenTorchMatmul);
  std::cout << report.json << "\n";
  return report.measured ? ExitCode::kDone : ExitCode::kFailed;
}

ExitCode Run(const std::vector<std::string_view>& arguments) {
  for (const std::string_view argument : arguments) {
    if (argument == "--help" || argument == "-h") {
      std::cout << HelpText();
      return ExitCode::kDone;
    }
    if (argument == "--version") {
      std::cout << "muster-trainer " MUSTER_VERSION " with " << DescribeBackends() << "\n";
      return ExitCode::kDone;
    }
    if (argument == "--probe") {
      if (arguments.size() > 1) throw InputError("--probe takes no other flags");
      return PrintProbe();
    }
  }
  const TrainerOptions options = ParseTrainerFlags(arguments);
  KeepFreedMemory();
  return Train(options, ReadLaunchEnvironment());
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
