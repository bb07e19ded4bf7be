#include "cli/parser/command_line.h"

#include <unistd.h>

#include <CLI/CLI.hpp>

#include "cli/parser/command.h"
#include "common/os/exec_words.h"
#include "common/os/process.h"
#include "common/text/printable.h"
#include "common/text/words.h"
#include "common/version.h"

namespace muster::cli {
namespace {

absl::Status NoSuchCommand(Text word) {
  std::vector<std::string_view> names;
  for (const Command& command : RootCommand().subcommands) {
    if (!command.summary.empty()) names.push_back(command.name);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("this version of Muster has no command ", Quoted(word), "; the nearest is `",
                   Nearest(word, names), "`, and `muster --help` lists all"));
}

CLI::Option& Declare(const Parameter& parameter, CLI::App& app) {
  Text names = parameter.names;
  const auto take = [&parameter](Text value) {
    const absl::Status taken = parameter.take(value);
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

// With `only`, its other subcommands are left out, which shortens the program's start.
void Declare(const Command& command, CLI::App& app, const Command* only = nullptr) {
  app.require_subcommand(0, 1);
  for (const Parameter& parameter : command.parameters) {
    CLI::Option& option = Declare(parameter, app);
    if (parameter.help.empty()) option.group("");
  }
  for (const Command& inner : command.subcommands) {
    if (only != nullptr && &inner != only) continue;
    CLI::App& added = *app.add_subcommand(inner.name, inner.summary);
    added.group(inner.summary.empty() ? "" : inner.section.empty() ? "Commands" : inner.section);
    Declare(inner, added);
  }
}

class CommandLine {
 public:
  explicit CommandLine(const Command* named) : app_("", RootCommand().name) {
    app_.set_version_flag("--version", std::string("muster ") + Version());
    app_.get_formatter()->enable_footer_formatting(false);
    Declare(RootCommand(), app_, named);
  }

  Result Run(std::vector<std::string> words) {
    const auto dashes = std::ranges::find(words, "--");
    const std::vector<std::string> after_dashes(dashes + (dashes != words.end() ? 1 : 0),
                                                words.end());
    words.erase(dashes, words.end());
    std::ranges::reverse(words);  // As CLI11 wants them.
    try {
      app_.parse(words);
    } catch (const CLI::CallForVersion& version) {
      return Print(absl::StrCat(version.what(), "\n"));
    } catch (const CLI::Success&) {
      return Print(Help());
    } catch (const CLI::ExtrasError& error) {
      return StrayWords(error.what());
    } catch (const CLI::ParseError& error) {
      return Misuse(error.what());
    }
    const Command& command = *Chosen().command;
    if (!command.run) {
      Write(STDERR_FILENO, Help());
      return 2;
    }
    for (Text word : after_dashes) {
      if (!command.after_dashes) return StrayWords("this command takes nothing after `--`");
      if (const absl::Status taken = command.after_dashes(word); !taken.ok()) {
        return Misuse(absl::StrCat("the command: ", taken.message()));
      }
    }
    return command.run(GivenConfig());
  }

 private:
  struct Choice {
    const Command* command;
    CLI::App* app;
    std::string words;  // "muster secret set"
    std::string stray_words_advice;
  };

  // The innermost command that has been named so far.
  Choice Chosen() {
    Choice choice = {&RootCommand(), &app_, RootCommand().name};
    while (!choice.app->get_subcommands().empty()) {
      choice.app = choice.app->get_subcommands().front();
      choice.command =
          &*std::ranges::find(choice.command->subcommands, choice.app->get_name(), &Command::name);
      choice.words += " " + choice.command->name;
      choice.stray_words_advice += choice.command->stray_words_advice;
    }
    return choice;
  }

  std::string Help() {
    const auto [command, app, words, advice] = Chosen();
    app->description(absl::StrCat(command->summary, ". ", command->details));
    app->footer(
        absl::StrCat(command->subcommands.empty() ? "" : "Each of these commands has `--help`.\n\n",
                     "Example:\n  ", command->example));
    if (command->after_dashes) {
      std::string usage = words;
      for (const Parameter& word : command->parameters) {
        if (word.IsFlag()) continue;
        usage +=
            word.count == Parameter::Count::kRequired ? " " + word.names : " [" + word.names + "]";
      }
      app->usage(usage + " [OPTIONS] [-- COMMAND...]");
    }
    return app_.help();
  }

  absl::Status Misuse(Text problem) {
    return absl::InvalidArgumentError(
        absl::StrCat(Printable(problem), "; see `", Chosen().words, " --help`"));
  }

  absl::Status StrayWords(Text problem) {
    const Choice choice = Chosen();
    if (!choice.stray_words_advice.empty()) return Misuse(choice.stray_words_advice);
    return Misuse(problem + (choice.command->after_dashes ? "; a command goes after `--`" : ""));
  }

  CLI::App app_;
};

}  // namespace

Result Dispatch(std::vector<std::string> words) {
  if (words.empty() || words[0].starts_with('-')) return CommandLine(nullptr).Run(std::move(words));
  const auto named = std::ranges::find(RootCommand().subcommands, words[0], &Command::name);
  if (named == RootCommand().subcommands.end()) return NoSuchCommand(words[0]);
  if (named->program.empty()) return CommandLine(&*named).Run(std::move(words));
  words[0] = named->program;
  return BecomeProgram(std::move(words));
}

absl::Status BecomeProgram(std::vector<std::string> words) {
  words[0] = SiblingProgram(words[0]);
  ::execv(words[0].c_str(), Pointers(words).data());
  return FileError("start", words[0]);
}

}  // namespace muster::cli
