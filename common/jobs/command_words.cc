#include "common/jobs/command_words.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace muster {
namespace {

// The line that a shell would get; empty if there is none.
std::string_view ShellLineOf(const v1::Command& command) {
  const auto& args = command.args();
  const bool is_shell =
      args.size() >= 3 && (args[0] == "sh" || args[0] == "bash") && args[1] == "-c";
  return is_shell ? args[2] : command.shell();
}

// Splitting at spaces is enough to recognize the plain cases.
std::vector<std::string_view> WordsOf(std::string_view line) {
  return absl::StrSplit(line, absl::ByAnyChar(" \t\r\n\\"), absl::SkipEmpty());
}

// A guess, which saves the job a first attempt that would find out: whether a launcher comes before
// the script. Whatever comes before the launcher is taken for a wrapper.
bool HasLauncher(std::span<const std::string_view> words) {
  constexpr std::string_view kLaunchers[] = {"torchrun", "deepspeed", "accelerate-launch"};
  constexpr std::string_view kModules[] = {"torch.distributed.run", "torch.distributed.launch",
                                           "accelerate.commands.launch",
                                           "deepspeed.launcher.runner"};
  const auto is_script = [](std::string_view word) {
    return word.ends_with(".py") || word.ends_with(".sh") || word == "-m" || word == "--module";
  };
  const auto script = std::ranges::find_if(words, is_script);
  if (script == words.end() || words[0] == "echo" || words[0].starts_with('#')) return false;
  if (*script == "-m" && script + 1 != words.end() && std::ranges::count(kModules, script[1]) > 0) {
    return true;
  }
  bool has_launcher = false;
  for (auto word = words.begin(); word != script; ++word) {
    const std::string_view program = word->substr(word->rfind('/') + 1);
    // As in `conda run -n deepspeed python train.py`.
    if (program == "python" || program == "python3") has_launcher = false;
    has_launcher |= std::ranges::count(kLaunchers, program) > 0 ||
                    (program == "accelerate" && word[1] == "launch");
  }
  return has_launcher;
}

}  // namespace

std::vector<std::string_view> WordsOf(const v1::Command& command) {
  const std::string_view line = ShellLineOf(command);
  if (!line.empty()) return WordsOf(line);
  return {command.args().begin(), command.args().end()};
}

bool NamesLauncher(std::string_view shell_text) {
  const std::string joined = absl::StrReplaceAll(shell_text, {{"\\\n", " "}});
  for (const std::string_view part : absl::StrSplit(joined, absl::ByAnyChar(";&|(\n"))) {
    if (HasLauncher(WordsOf(part))) return true;
  }
  return false;
}

bool NamesLauncher(const v1::Command& command) {
  const std::string_view line = ShellLineOf(command);
  return line.empty() ? HasLauncher(WordsOf(command)) : NamesLauncher(line);
}

}  // namespace muster
