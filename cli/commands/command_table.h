// Every command and what it takes. Parsing, help and shell completion all come from here.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/commands/arguments.h"
#include "cli/terminal/terminal.h"

namespace muster::cli {

// What a shell offers as a value, beside Parameter::choices.
enum class Offer {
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
  using Take = std::function<absl::Status(Arguments&, const std::string& value)>;

  std::string names;       // "JOB", "--rank" or "-f,--follow".
  std::string value_name;  // Empty for a switch and for a positional word.
  std::string help;        // Empty: hidden.
  Take take;               // Called each time that it is given.
  Offer offer = Offer::kNothing;
  std::vector<std::string> choices;
  enum class Count { kOptional, kRequired, kAny } count = Count::kOptional;

  bool IsFlag() const { return names.starts_with('-'); }
};

struct Command {
  std::string name;
  Result (*run)(const Arguments&) = nullptr;  // Null if it only holds subcommands.
  std::string summary;                        // Empty: hidden.
  std::string example;
  std::vector<Parameter> parameters;
  std::string usage;  // Set if it takes words after `--`.
  std::vector<Command> subcommands;
};

// `muster` itself.
const Command& RootCommand();

}  // namespace muster::cli
