// How a command is declared. Parsing, `--help`, shell completion and the reference page all follow
// from these declarations.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cli/connection.h"
#include "cli/terminal/terminal.h"

namespace muster::cli {

using Text = const std::string&;

// What a shell suggests as a value, beside Parameter::choices.
enum class Completion {
  kNothing,
  kFiles,
  kJobs,
  kRunningJobs,
  kSweeps,
  kJobsAndSweeps,
  kUnfinishedJobsAndSweeps,
  kMetrics,
  kNodes,
  kQueues,
  kSecrets,
};

// A flag or a positional word.
struct Parameter {
  // A failure's message follows the flag's name, as in "must not be empty".
  using Take = std::function<absl::Status(Text value)>;
  enum class Count { kOptional, kRequired, kAny };
  // Where the reference page describes it: with its command, or once for all that take it.
  enum class Scope { kOwn, kCommon, kJob };

  std::string names;       // "JOB", "--rank" or "-f,--follow".
  std::string value_name;  // Empty for a switch and for a positional word.
  std::string help;        // Empty: hidden.
  Take take;               // Called each time that it is given.
  Completion completion = Completion::kNothing;
  std::vector<std::string> choices;
  Count count = Count::kOptional;
  Scope scope = Scope::kOwn;

  bool IsFlag() const { return names.starts_with('-'); }
};

struct Command {
  using Run = std::function<Result(const ClusterConfig&)>;

  std::string name;
  std::string summary;  // For lists of commands. Empty: hidden.
  std::string details;  // Whole sentences, which follow the summary in its own help.
  std::string example;
  std::vector<Parameter> parameters;
  Parameter::Take after_dashes;  // Takes each word after `--`. Null if there may be none.
  Run run;                       // Null if it only holds subcommands.
  std::vector<Command> subcommands;
  bool uses_cluster = true;  // And so takes `--config`.
  // If set, this is said in place of words that it does not take, which must not be repeated.
  std::string stray_words_advice;
  // If set, another program reads its words, and `parameters` are only for completion.
  std::string program;
  std::string section;  // Its heading in lists, from commands/all.inc.
};

// `arguments` is what the command's parameters write to.
template <typename Arguments>
Command::Run Bind(Result (*run)(const Arguments&, const ClusterConfig&),
                  const std::shared_ptr<Arguments>& arguments) {
  return [run, arguments](const ClusterConfig& cluster) { return run(*arguments, cluster); };
}

// `muster` itself.
const Command& RootCommand();
// What `--config` writes to.
ClusterConfig& GivenConfig();

}  // namespace muster::cli
