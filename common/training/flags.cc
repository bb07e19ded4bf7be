#include "common/training/flags.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "common/text/printable.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

std::string FlagFor(std::string_view option) {
  return "--" + absl::StrReplaceAll(option, {{"_", "-"}});
}

std::string_view OptionFor(std::string_view flag) {
  for (const TrainerOption& option : TrainerOptionList()) {
    if (FlagFor(option.name) == flag) return option.name;
  }
  throw InputError("unknown argument " + Quoted(flag) + ": --help lists the flags");
}

void ThrowIf(const std::optional<TrainerOptionError>& error) {
  if (error) throw InputError(FlagFor(error->option) + " " + error->problem);
}

}  // namespace

TrainerOptions ParseTrainerFlags(std::span<const std::string_view> arguments) {
  TrainerOptions options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    const size_t equals = argument.find('=');
    const std::string_view option = OptionFor(argument.substr(0, equals));
    if (equals != std::string_view::npos) {
      ThrowIf(SetTrainerOption(options, option, argument.substr(equals + 1)));
    } else if (i + 1 < arguments.size() && !arguments[i + 1].starts_with("--")) {
      ThrowIf(SetTrainerOption(options, option, arguments[++i]));
    } else {
      throw InputError(FlagFor(option) + " needs a value");
    }
  }
  ThrowIf(CheckTrainerOptions(options));
  return options;
}

std::string FlagHelpLine(std::string_view flag, std::string_view description) {
  std::string line = "  " + std::string(flag) + " ";
  const std::string indent(28, ' ');
  line.resize(std::max(line.size(), indent.size()), ' ');
  return line + absl::StrReplaceAll(description, {{"\n", "\n" + indent}}) + "\n";
}

std::string TrainerFlagsHelp() {
  std::string text;
  for (const TrainerOption& option : TrainerOptionList()) {
    text += FlagHelpLine(FlagFor(option.name), option.help);
  }
  return text;
}

}  // namespace muster
