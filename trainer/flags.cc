#include "trainer/flags.h"

#include <algorithm>

#include "trainer/exit.h"

namespace muster {
namespace {

std::string FlagFor(std::string_view option) {
  std::string flag = "--" + std::string(option);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string_view OptionFor(std::string_view flag) {
  for (const TrainerOptionHelp& option : TrainerOptionList()) {
    if (FlagFor(option.name) == flag) return option.name;
  }
  throw InputError("unknown argument \"" + std::string(flag) + "\": --help lists the flags");
}

void ThrowIf(const std::optional<TrainerOptionError>& error) {
  if (error) throw InputError(FlagFor(error->option) + " " + error->problem);
}

}  // namespace

Command ParseFlags(std::span<const std::string_view> arguments) {
  Command command;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    if (argument == "--help" || argument == "-h") return {.action = Command::Action::kHelp};
    if (argument == "--version") return {.action = Command::Action::kVersion};
    if (argument == "--probe") {
      if (arguments.size() > 1) throw InputError("--probe takes no other flags");
      return {.action = Command::Action::kProbe};
    }

    const size_t equals = argument.find('=');
    const std::string_view option = OptionFor(argument.substr(0, equals));
    if (equals != std::string_view::npos) {
      ThrowIf(SetTrainerOption(command.options, option, argument.substr(equals + 1)));
    } else if (i + 1 < arguments.size() && !arguments[i + 1].starts_with("--")) {
      ThrowIf(SetTrainerOption(command.options, option, arguments[++i]));
    } else {
      throw InputError(FlagFor(option) + " needs a value");
    }
  }
  ThrowIf(CheckTrainerOptions(command.options));
  return command;
}

std::string HelpText() {
  std::string text =
      "Trains a language model on a text file, alone or as one rank of a job.\n\n"
      "Usage: muster-trainer --data=FILE [--FLAG=VALUE]...\n\n";
  const auto add_line = [&text](std::string flag, std::string_view description) {
    flag.resize(20, ' ');
    text += "  " + flag + std::string(description) + "\n";
  };
  for (const TrainerOptionHelp& option : TrainerOptionList()) {
    add_line(FlagFor(option.name), option.description);
  }
  add_line("--probe", "time and check each precision on $MUSTER_DEVICE, and print JSON");
  add_line("--version", "print LibTorch's version and the backends of this build");
  add_line("--help", "print this text");
  return text +
         "\nThe model goes to $MUSTER_OUTPUT_DIR, or else to ./muster-output.\n\n"
         "Examples:\n"
         "  muster-trainer --data=notes.txt --steps=500\n"
         "  torchrun --no-python --nproc-per-node=2 muster-trainer --data=notes.txt\n";
}

}  // namespace muster
