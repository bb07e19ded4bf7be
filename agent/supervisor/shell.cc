#include "agent/supervisor/shell.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace muster::supervisor {
namespace {

using Words = std::vector<std::string>;

constexpr char kRules[] =
#include "shell_rules.inc"
    ;

std::string FolderOf(const Plan& plan) { return plan.journal.substr(0, plan.journal.rfind('/')); }
std::string RulesFile(const Plan& plan) { return FolderOf(plan) + "/shell-rules.bash"; }
std::string ScriptFile(const Plan& plan) { return FolderOf(plan) + "/command"; }

std::string_view NameOf(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// As between double quotes.
std::string Escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("$`\"\\").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

// Leaves the whole file or none.
void WriteWhole(const std::string& path, std::string_view text) {
  ::unlink(path.c_str());
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (::write(file.get(), text.data(), text.size()) != std::ssize(text)) ::unlink(path.c_str());
}

// Empty if there is none.
std::string FindBash() {
  std::istringstream folders("/bin:/usr/bin:" + Variable("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = folder + "/bash";
    if (folder.starts_with('/') && ::access(path.c_str(), X_OK) == 0) return path;
  }
  return "";
}

// Empty if the text starts with no shebang.
Words ShebangOf(std::string_view text) {
  if (!text.starts_with("#!")) return {};
  std::istringstream line(std::string(text.substr(2, text.find('\n') - 2)));
  Words words;
  for (std::string word; line >> word;) words.push_back(word);
  return words;
}

// The interpreter's name, behind `env` too.
std::string_view InterpreterOf(const Words& shebang) {
  for (const std::string& word : shebang) {
    if (NameOf(word) != "env" && !word.starts_with('-')) return NameOf(word);
  }
  return "";
}

// Dash has no traps for the rules to use, so bash stands in for `sh`, as it does on many systems.
// Returns the words that replace `program`, or none if that is neither `sh` nor a script for it.
Words StandInForSh(const std::string& program, const std::string& bash) {
  Words words = {bash, "--norc", "-O", "xpg_echo"};
  if (program == "sh" || program == "/bin/sh" || program == "/usr/bin/sh") return words;
  if (program.find('/') == std::string::npos || ::access(program.c_str(), X_OK) != 0) return {};
  char start[128];
  const Fd file(::open(program.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  const ssize_t size = ::read(file.get(), start, sizeof start);
  const Words shebang = ShebangOf({start, static_cast<size_t>(std::max<ssize_t>(size, 0))});
  if (shebang.empty() && program.ends_with(".sh")) return {bash, "--norc", program};
  if (InterpreterOf(shebang) != "sh") return {};
  const auto is_sh = [](const std::string& word) { return NameOf(word) == "sh"; };
  words.insert(words.end(), std::ranges::find_if(shebang, is_sh) + 1, shebang.end());
  words.push_back(program);
  return words;
}

// The same for the first word of a line.
std::string WithStandInForSh(const std::string& line, const std::string& bash) {
  const std::string program = line.substr(0, line.find_first_of(" \t\n"));
  const Words words = StandInForSh(program, bash);
  if (words.empty()) return line;
  // Spelt as in the rules, which show it as `sh`.
  std::string replaced = "\"$BASH\"";
  for (size_t i = 1; i < words.size(); ++i) replaced += " " + words[i];
  return replaced + line.substr(program.size());
}

// Returns whether bash will find the rules.
bool OfferRules(const Plan& plan, bool is_command) {
  const std::string rules = RulesFile(plan);
  if (::access(rules.c_str(), R_OK) != 0) return false;
  if (const std::string own = Variable("BASH_ENV"); !own.empty() && NameOf(own) != NameOf(rules)) {
    ::setenv("MUSTER_BASH_ENV", own.c_str(), 1);
  }
  ::setenv("BASH_ENV", Escaped(rules).c_str(), 1);
  const std::string role = (is_command ? "command:" : "script:") + std::to_string(::getpid());
  ::setenv("MUSTER_SHELL", role.c_str(), 1);
  return true;
}

Words ForShebang(const Plan& plan, Words words) {
  const std::string interpreter(InterpreterOf(words));
  if (::access(ScriptFile(plan).c_str(), R_OK) != 0) {
    ::dprintf(STDERR_FILENO, "muster: cannot write the command to %s; is the disk full?\n",
              ScriptFile(plan).c_str());
    ::_exit(126);
  }
  const bool has_rules = OfferRules(plan, interpreter == "bash") && interpreter == "bash";
  constexpr std::string_view kShells[] = {"ash", "bash", "dash", "ksh", "sh", "zsh"};
  if (!has_rules && std::ranges::count(kShells, interpreter) > 0) words.emplace_back("-e");
  if (interpreter.starts_with("python") || interpreter == "uv") {
    // The script is not in the workdir, but must import from there as if it were.
    const std::string path = Variable("PYTHONPATH");
    ::setenv("PYTHONPATH", (path.empty() ? plan.workdir : path + ":" + plan.workdir).c_str(), 1);
  }
  words.push_back(ScriptFile(plan));
  return words;
}

Words ForScript(const Plan& plan) {
  if (Words shebang = ShebangOf(plan.script); !shebang.empty()) {
    return ForShebang(plan, std::move(shebang));
  }
  const std::string bash = FindBash();
  if (bash.empty()) return {"/bin/sh", "-ec", plan.script};
  // A standby's fork cannot be a shell's child, so no start of such a job is.
  if (plan.standby && IsOnePythonCommand(plan.script)) {
    OfferRules(plan, /*is_command=*/false);
    return {bash, "--norc", "-c", "exec " + plan.script};
  }
  if (!OfferRules(plan, /*is_command=*/true)) {
    return {bash, "--norc", "-eo", "pipefail", "-c", plan.script};
  }
  // Without --norc, a bash that seems to run under sshd reads ~/.bashrc in place of the rules.
  return {bash, "--norc", "-c", WithStandInForSh(plan.script, bash)};
}

}  // namespace

bool IsOnePythonCommand(std::string_view script) {
  script = script.substr(0, script.find_last_not_of(" \n") + 1);
  const std::string_view program = script.substr(0, script.find_first_of(" \t"));
  for (size_t i = 1; i < script.size(); ++i) {
    if (script[i] == '\n' && (script[i - 1] != '\\' || (i > 1 && script[i - 2] == '\\'))) {
      return false;
    }
  }
  // A pattern may match other files in the next attempt.
  return NameOf(program).starts_with("python") && program.find('=') == std::string_view::npos &&
         script.find_first_of(";&|<>()`#*?[") == std::string_view::npos;
}

void WriteShellFiles(const Plan& plan) {
  WriteWhole(RulesFile(plan), "_muster_folder=\"" + Escaped(FolderOf(plan)) +
                                  "\" _muster_workdir=\"" + Escaped(plan.workdir) + "\" " + kRules);
  if (plan.script.starts_with("#!")) WriteWhole(ScriptFile(plan), plan.script);
}

std::vector<std::string> PrepareCommand(const Plan& plan) {
  Words command = plan.command;
  if (!plan.script.empty()) {
    std::ranges::copy(ForScript(plan), std::back_inserter(command));
    return command;
  }
  const std::string bash = FindBash();
  if (bash.empty() || !OfferRules(plan, /*is_command=*/false)) return command;
  Words words = StandInForSh(command.front(), bash);
  if (words.empty()) return command;
  words.insert(words.end(), command.begin() + 1, command.end());
  return words;
}

}  // namespace muster::supervisor
