#include "trainer/loop/flags.h"

#include "common/training/flags.h"
#include "trainer/loop/exit.h"

namespace muster {

Command ParseFlags(std::span<const std::string_view> arguments) {
  for (const std::string_view argument : arguments) {
    if (argument == "--help" || argument == "-h") return {.action = Command::Action::kHelp};
    if (argument == "--version") return {.action = Command::Action::kVersion};
    if (argument == "--probe") {
      if (arguments.size() > 1) throw InputError("--probe takes no other flags");
      return {.action = Command::Action::kProbe};
    }
  }
  return {.options = ParseTrainerFlags(arguments)};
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

}  // namespace muster
