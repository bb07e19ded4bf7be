#include "cli/commands/command_line.h"

#include <CLI/CLI.hpp>

#include "cli/commands/command_table.h"
#include "cli/commands/commands.h"
#include "cli/commands/parameters.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"
#include "common/version.h"

namespace muster::cli {
namespace {

using Text = const std::string&;

absl::Status CheckCommandName(const std::vector<std::string>& words) {
  if (words.empty() || words[0].starts_with('-')) return absl::OkStatus();
  std::vector<std::string_view> names;
  for (const Command& command : RootCommand().subcommands) {
    if (command.name == words[0]) return absl::OkStatus();
    if (!command.summary.empty()) names.push_back(command.name);
  }
  const std::string_view nearest = Nearest(words[0], names);
  return absl::InvalidArgumentError(absl::StrCat("this version of Muster has no command ",
                                                 Quoted(words[0]), "; the nearest is `", nearest,
                                                 "`, and `muster --help` lists all"));
}

class CommandLine {
 public:
  CommandLine() : app_(RootCommand().summary, RootCommand().name) {
    app_.set_version_flag("--version", std::string("muster ") + Version());
    app_.get_formatter()->enable_footer_formatting(false);
    Declare(RootCommand(), app_);
  }

  Result Run(std::vector<std::string> words) {
    std::vector<std::string>& after_dashes = arguments_.new_job.command;
    const auto dashes = std::ranges::find(words, "--");
    if (dashes != words.end()) after_dashes.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
    RETURN_IF_ERROR(CheckCommandName(words));
    std::ranges::reverse(words);  // As CLI11 wants them.
    try {
      app_.parse(words);
    } catch (const CLI::Success& request) {
      std::ostringstream text;
      app_.exit(request, text, text);
      return Print(text.str());
    } catch (const CLI::ExtrasError& error) {
      return StrayWords(error.what());
    } catch (const CLI::ParseError& error) {
      return Misuse(error.what());
    }
    const Command& command = *Chosen().command;
    if (command.run == nullptr) {
      Write(STDERR_FILENO, app_.help());
      return 2;
    }
    if (!after_dashes.empty() && command.usage.empty()) {
      return StrayWords("this command takes nothing after `--`");
    }
    for (Text word : after_dashes) {
      // What a shell asks to have completed may be any file's name.
      if (const absl::Status valid = CheckUtf8(word); !valid.ok() && command.run != Complete) {
        return Misuse(absl::StrCat("the command: ", valid.message()));
      }
    }
    return command.run(arguments_);
  }

 private:
  struct Choice {
    const Command* command;
    std::string words;  // "muster secret set"
  };

  // The innermost command that has been named so far.
  Choice Chosen() const {
    Choice choice = {&RootCommand(), RootCommand().name};
    for (const CLI::App* app = &app_; !app->get_subcommands().empty();) {
      app = app->get_subcommands().front();
      choice.command =
          &*std::ranges::find(choice.command->subcommands, app->get_name(), &Command::name);
      choice.words += " " + app->get_name();
    }
    return choice;
  }

  absl::Status Misuse(Text problem) const {
    return absl::InvalidArgumentError(
        absl::StrCat(Printable(problem), "; see `", Chosen().words, " --help`"));
  }

  absl::Status StrayWords(Text problem) const {
    // They may be the secret itself, so they are not repeated.
    if (app_.got_subcommand(kSecretCommand)) {
      return Misuse(
          "this takes `set NAME`, `list` or `rm NAME`; a value is read from standard input, since "
          "arguments show in `ps` and in your shell's history");
    }
    return Misuse(problem + (Chosen().command->usage.empty() ? "" : "; a command goes after `--`"));
  }

  void Declare(const Command& command, CLI::App& app) {
    app.footer(
        absl::StrCat(command.subcommands.empty() ? "" : "Each of these commands has `--help`.\n\n",
                     "Example:\n  ", command.example));
    if (!command.usage.empty()) app.usage("muster " + command.name + " " + command.usage);
    app.require_subcommand(0, 1);
    for (const Parameter& parameter : command.parameters) {
      CLI::Option& option = Declare(parameter, app);
      if (parameter.help.empty()) option.group("");
    }
    for (const Command& inner : command.subcommands) {
      CLI::App& added = *app.add_subcommand(inner.name, inner.summary);
      if (inner.summary.empty()) added.group("");
      Declare(inner, added);
    }
  }

  CLI::Option& Declare(const Parameter& parameter, CLI::App& app) {
    Text names = parameter.names;
    const auto take = [this, &parameter](Text value) {
      const absl::Status taken = parameter.take(arguments_, value);
      if (taken.ok()) return;
      throw CLI::ValidationError(parameter.names.substr(0, parameter.names.find(',')),
                                 std::string(taken.message()));
    };
    if (parameter.IsFlag() && parameter.value_name.empty()) {
      return *app.add_flag_callback(names, [take] { take(""); }, parameter.help);
    }
    if (parameter.count == Parameter::Count::kAny) {
      const auto take_all = [take](const std::vector<std::string>& values) {
        std::ranges::for_each(values, take);
      };
      return *app.add_option_function<std::vector<std::string>>(names, take_all, parameter.help)
                  ->type_name("");
    }
    return *app.add_option_function<std::string>(names, take, parameter.help)
                ->type_name(parameter.value_name)
                ->trigger_on_parse(parameter.IsFlag())
                ->required(parameter.count == Parameter::Count::kRequired);
  }

  CLI::App app_;
  Arguments arguments_;
};

}  // namespace

Result Dispatch(std::vector<std::string> words) {
  if (!words.empty() && words[0] == kSimulateCommand) return Simulate(std::move(words));
  return CommandLine().Run(std::move(words));
}

}  // namespace muster::cli
