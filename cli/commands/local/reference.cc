// Prints docs/reference/commands.md.
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cli/parser/flags.h"

namespace muster::cli {
namespace {

using Scope = Parameter::Scope;

constexpr std::string_view kIntroduction = R"(# Commands

<!-- `muster reference` prints this page. To change it, edit cli/commands/ and run `make format`. -->

This page lists every command of the `muster` program. Each also describes itself with `--help`.
If you are new to Muster, begin with the [quickstart](../start/quickstart.md).

## What the commands share

**The cluster.** A command finds its cluster in a config file: the one that `--config FILE` names, or
else `MUSTER_CONFIG`, or else `~/.config/muster/config.yaml`. That file is a copy of the coordinator's
`admin.yaml`, or what `muster user add` printed. A command gives up after 2 seconds on a coordinator
that has never answered, or after 10 if the file lists several. It waits 5 minutes for one that goes
away. `run`, `wait` and `logs -f` wait up to an hour, and then go on with no line lost or repeated.

**Naming a job.** `JOB` is an id, or a name. A name means the newest job or sweep of that name, and
your own come first. `status`, `wait`, `stop`, `fetch` and `rm` also take a sweep.

**Output.** Results go to stdout, and Muster's own remarks go to stderr. `-o json`, or `--output json`,
prints the API's message as proto3 JSON, with sorted keys and with 64-bit integers as strings. Where
CSV is offered, `--csv` is the same as `-o csv`. Text that a spreadsheet would take for a formula gets a
leading `'` there.

**Times.** A `DURATION` is written as in a job file: `90s`, `1h30m`, `24:00:00` or `2-12:00:00`.
`AGO|DATE` is either how long ago, such as `7d`, or a local date, such as `2025-03`, `2025-03-01` or
`"2025-03-01 14:00"`, or a time in RFC 3339. A date means its first moment.

## Job flags

`run`, `submit` and `plan` take a [job file](job-file.md), a command after `--`, or both. The words
after `--` are passed on as they are. The flags below override the file, except that `--secret` and
`--after` add to its lists. The value of `--set` is YAML. What `--env` passes is stored with the job, so
give a token with `--secret`.
)";

constexpr std::string_view kClosing = R"(
## Exit codes

| Code | Meaning |
|---|---|
| 0 | The command succeeded, or `run` detached. |
| 1 | The command failed. This includes an unknown job, a `wait` that timed out, and a coordinator whose disk is full. |
| 2 | The command line or a file is invalid. This includes a job that names a missing secret or job. |
| 3 | No hardware in the cluster could ever run the job. |
| 4 | The coordinator cannot be reached, or does not allow the request. |

Once a job has run, `run` and `wait` exit with the job's code. That is the code of the first rank that
failed, or 128 plus the signal that killed it. It is 124 at the job's time limit, and 1 after a hang or
an overflow. A stopped job's code is never 0, and neither is that of a `run` that could not write the
job's output.

## Environment variables

| Variable | Effect |
|---|---|
| `MUSTER_CONFIG` | Names the cluster's config file, unless `--config` does. |
| `NO_COLOR` | Turns colours off if it is not empty. They are only ever used on a terminal. |
| `TERM` | The value `dumb` turns off both colours and progress bars. |
| `TMPDIR` | Holds the state of a private run. The default is `/var/tmp`. |
| `HF_TOKEN`, `HF_ENDPOINT`, `HF_HUB_OFFLINE` | Apply when a trainer job's model is checked before it is queued. |
| `GRPC_VERBOSITY` | Shows gRPC's own log, which helps when a connection fails. |
)";

std::string Spelling(const Parameter& parameter) {
  return absl::StrCat(absl::StrReplaceAll(parameter.names, {{",", ", "}}),
                      parameter.value_name.empty() ? "" : " ", parameter.value_name,
                      parameter.count == Parameter::Count::kAny ? "..." : "");
}

std::string FlagList(const Command& command, Scope scope) {
  std::string list;
  for (const Parameter& parameter : command.parameters) {
    if (parameter.scope != scope || parameter.help.empty()) continue;
    absl::StrAppend(&list, "\n- `", Spelling(parameter), "`: ", parameter.help, ".");
  }
  return list.empty() ? "" : list + "\n";
}

// muster logs JOB [-o json] [FLAGS]
std::string Synopsis(const Command& command, std::string words) {
  std::set<std::string> rest;
  for (const Parameter& parameter : command.parameters) {
    if (parameter.count == Parameter::Count::kRequired) {
      words += " " + Spelling(parameter);
    } else if (!parameter.IsFlag()) {
      words += " [" + Spelling(parameter) + "]";
    } else if (parameter.names.starts_with("-o,")) {
      rest.insert(" [-o " + parameter.value_name + "]");
    } else if (parameter.scope != Scope::kCommon) {
      rest.insert(parameter.scope == Scope::kJob ? " [JOB FLAGS]" : " [FLAGS]");
    }
  }
  return absl::StrCat(words, absl::StrJoin(rest, ""),
                      command.after_dashes ? " [-- COMMAND...]" : "");
}

std::string DescribeCommand(const Command& command, const std::string& parent) {
  const std::string words = parent + " " + command.name;
  std::string text = absl::StrCat("\n### `", words, "`\n\n", command.summary, ".",
                                  command.details.empty() ? "" : " ", command.details, "\n");
  for (const Command& inner : command.subcommands) text += DescribeCommand(inner, words);
  if (!command.subcommands.empty()) return text;
  const std::string example = command.example == words ? "" : "\nexample: " + command.example;
  return absl::StrCat(text, "\n```text\nusage:   ", Synopsis(command, words), example, "\n```\n",
                      FlagList(command, Scope::kOwn));
}

Result PrintReference(const ClusterConfig& /*cluster*/) {
  const std::vector<Command>& commands = RootCommand().subcommands;
  std::string page = absl::StrCat(
      kIntroduction, FlagList(*std::ranges::find(commands, "run", &Command::name), Scope::kJob));
  std::string section;
  for (const Command& command : commands) {
    if (command.summary.empty()) continue;
    if (command.section != section)
      absl::StrAppend(&page, "\n## ", section = command.section, "\n");
    page += DescribeCommand(command, "muster");
  }
  return Print(absl::StrCat(page, kClosing));
}

}  // namespace

Command ReferenceCommand() {
  return {.name = "reference", .run = PrintReference, .uses_cluster = false};
}

}  // namespace muster::cli
