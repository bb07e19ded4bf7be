#include "cli/commands/command_table.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "cli/commands/backup.h"
#include "cli/commands/commands.h"
#include "cli/commands/dashboard.h"
#include "cli/commands/parameters.h"
#include "cli/commands/user_commands.h"
#include "cli/views/sharing_views.h"
#include "common/jobs/states.h"
#include "common/text/printable.h"

namespace muster::cli {
namespace {

using Text = const std::string&;
using enum Offer;

std::vector<Command> StartCommands() {
  const std::string usage = "[JOB.yaml] [OPTIONS] [-- COMMAND...]";
  const Parameter workdir = {"--workdir", "DIR", "", [](Arguments& /*arguments*/, Text /*value*/) {
                               return ResubmitKeepsFiles();
                             }};
  return {
      {"run", Run, "Run a job, follow its output, and exit with its code",
       "muster run --gpus 2 --precision bf16,fp16 -- python train.py",
       NewJob({Switch("--resume", &Arguments::resume,
                      "Go on with this folder's last stopped or failed private run")}),
       usage},
      {"submit", Submit, "Queue a job and print its id", "id=$(muster submit job.yaml)",
       NewJob({RequestIdFlag()}), usage},
      {"plan", Plan, "Say where a job would run, in which precision and why",
       "muster plan --gpus 4 -- python train.py", NewJob({OutputFlag()}), usage},
      {"resubmit", Resubmit, "Queue a job again, with the same files, and print the new id",
       "muster resubmit train --resume --gpus 4",
       JobFlags({JobWord(kJobs),
                 Switch("--resume,--from-checkpoint", &Arguments::resume,
                        "Go on from its last checkpoint"),
                 RequestIdFlag(), workdir}),
       "JOB [OPTIONS] [-- COMMAND...]"},
  };
}

Parameter JobStatesFlag() {
  const auto take = [](Arguments& arguments, Text text) {
    for (const std::string_view state : absl::StrSplit(text, ',')) {
      arguments.states.push_back(absl::AsciiStrToLower(state));
    }
    return CheckUtf8(text);
  };
  return {"--state", "A,B",    "pending, running, succeeded, failed or stopped",
          take,      kNothing, {kApiWords<JobState>.begin(), kApiWords<JobState>.end()}};
}

Parameter MetricWords() {
  return {.names = "NAME",
          .help = "Only these metrics",
          .take =
              [](Arguments& arguments, Text name) {
                if (std::ranges::count(arguments.metrics, name) == 0) {
                  arguments.metrics.push_back(name);
                }
                return CheckUtf8(name);
              },
          .offer = kMetrics,
          .count = Parameter::Count::kAny};
}

Parameter JobsToRemove() {
  return {.names = "JOB",
          .help = "Ended jobs or sweeps: ids, or names that just one of your own has",
          .take =
              [](Arguments& arguments, Text job) {
                arguments.jobs.push_back(job);
                return job.empty() ? absl::InvalidArgumentError("must not be empty")
                                   : CheckUtf8(job);
              },
          .offer = kJobsAndSweeps,
          .count = Parameter::Count::kAny};
}

std::vector<Command> JobCommands() {
  return {
      {"jobs",
       Jobs,
       "List jobs, newest first",
       "muster jobs --state running --tag team=nlp",
       {OutputFlag(),
        JobStatesFlag(),
        {"--name", "NAME", "Only jobs of this name", IntoText(&Arguments::name), kJobs},
        {"--sweep", "SWEEP", "Only this sweep's jobs, with their values and metrics",
         IntoText(&Arguments::sweep), kSweeps},
        {"--queue", "NAME", "Only this queue's jobs", IntoText(&Arguments::queue), kQueues},
        {"--user", "NAME", "Only this user's jobs", IntoText(&Arguments::user)},
        Selector("--tag", "Only jobs with this tag; may be repeated"),
        Number("--limit", 1'000'000, "At most this many; 0 for all (default: 50, and all in JSON)",
               [](Arguments& to, int n) { to.limit = n; })}},
      {"status",
       Status,
       "Show a job, why it failed and its timeline, or a sweep's jobs",
       "muster status train",
       {JobWord(kJobsAndSweeps), OutputFlag()}},
      {"why", Why, "Say why a job is waiting", "muster why train", {JobWord(kJobs), OutputFlag()}},
      {"logs",
       Logs,
       "Print what a job's ranks wrote",
       "muster logs train -f --rank 0",
       {JobWord(kJobs), OutputFlag(),
        Switch("-f,--follow", &Arguments::follow, "Go on until the job ends"),
        Rank("Only this rank, without a prefix")}},
      {"metrics",
       Metrics,
       "Plot the numbers that a job has reported, or export them",
       "muster metrics train loss",
       {JobWord(kJobs), MetricWords(), OutputFlag(/*allows_csv=*/true), CsvFlag()}},
      {"exec",
       Exec,
       "Run a command, or a shell, in a running rank's environment",
       "muster exec train --rank 1 -- nvidia-smi",
       {JobWord(kRunningJobs), Rank("Whose environment (default: 0)")},
       "JOB [OPTIONS] [-- COMMAND...]"},
      {"wait",
       Wait,
       "Wait for a job or a sweep, and exit with its code",
       "muster wait train --timeout 2h",
       {JobWord(kJobsAndSweeps),
        OutputFlag(),
        {"--timeout", "DURATION", "Give up after this long", IntoText(&Arguments::timeout)}}},
      {"stop",
       Stop,
       "Let a job, or all of a sweep's, save and end",
       "muster stop train",
       {JobWord(kUnfinishedJobsAndSweeps),
        Switch("--no-save", &Arguments::no_save, "Kill it at once"),
        Switch("--no-wait", &Arguments::no_wait, "Return before it has ended")}},
      {"fetch",
       Fetch,
       "Bring back a job's outputs and checkpoints",
       "muster fetch train --to results",
       {JobWord(kJobsAndSweeps),
        {"--to", "DIR", "Where to (default: muster-output/NAME-ID)", IntoPath(&Arguments::to),
         kFiles},
        Number("--attempt", 1'000'000, "The files as this attempt left them",
               [](Arguments& to, int n) { to.attempt = n; }),
        Switch("--all", &Arguments::all_files, "Also what the job's `outputs` leave out"),
        Switch("--force", &Arguments::force, "Also replace files that fetch did not write")}},
      {"rm",
       Remove,
       "Delete ended jobs' logs and files from the coordinator",
       "muster rm train",
       {JobsToRemove()}},
      {kFinishCommand, FinishPrivateRun, "", "", {JobWord(kNothing)}},
  };
}

Command SecretCommand() {
  return {
      .name = kSecretCommand,
      .summary = "Keep tokens and keys for your jobs",
      .example = "muster secret set HF_TOKEN < token.txt",
      .subcommands = {
          {"set",
           SetSecret,
           "Store a value, which is read from standard input",
           "muster secret set HF_TOKEN < token.txt",
           {SecretWord()}},
          {"list", ListSecrets, "List your secrets' names", "muster secret list", {OutputFlag()}},
          {"rm", RemoveSecret, "Remove a secret", "muster secret rm HF_TOKEN", {SecretWord()}}}};
}

std::vector<Command> NodeCommands() {
  const std::vector<Parameter> node_or_gpu = {
      {"NODE",
       "",
       "The node's name",
       IntoText(&Arguments::node),
       kNodes,
       {},
       Parameter::Count::kRequired},
      {"--gpu", "N|ID", "Only this GPU, by its number in `muster top` or its id",
       IntoText(&Arguments::gpu)}};
  const auto take_state = [](Arguments& arguments, Text state) {
    arguments.states = {absl::AsciiStrToLower(state)};
    return CheckUtf8(state);
  };
  const std::vector<std::string> states(kApiWords<NodeState>.begin(), kApiWords<NodeState>.end());
  return {
      {"nodes",
       Nodes,
       "List nodes, and what their devices run natively",
       "muster nodes --label site=east",
       {OutputFlag(),
        {"--state", "STATE", "ready, draining, unhealthy or lost", take_state, kNothing, states},
        Selector("--label", "Only nodes with this label; may be repeated")}},
      {"top",
       Top,
       "Watch each GPU's load, memory, temperature and power",
       "muster top --once",
       {OutputFlag(),
        Switch("--once", &Arguments::once, "Print it once, as away from a terminal")}},
      {"drain", Drain, "Keep new jobs off a node, or one of its GPUs", "muster drain lab-2 --gpu 1",
       node_or_gpu},
      {"undrain", Undrain, "Put a node or a GPU back in service", "muster undrain lab-2 --gpu 1",
       node_or_gpu},
  };
}

Parameter UsageKeysFlag() {
  const auto take = [](Arguments& arguments, Text text) {
    for (const std::string_view written : absl::StrSplit(text, ',')) {
      const std::string key = absl::AsciiStrToLower(absl::StripAsciiWhitespace(written));
      if (std::ranges::count(kUsageKeys, key) == 0) {
        return absl::InvalidArgumentError("must list user, queue, model or precision, not " +
                                          Quoted(written));
      }
      if (std::ranges::count(arguments.by, key) == 0) arguments.by.push_back(key);
    }
    return absl::OkStatus();
  };
  return {"--by", "A,B",    "From user, queue, model and precision (default: all four)",
          take,   kNothing, kUsageKeys};
}

std::vector<Command> SharingCommands() {
  return {
      {"queues",
       Queues,
       "Show each queue's quota, each user's share, and the pools",
       "muster queues -o csv",
       {OutputFlag(/*allows_csv=*/true), CsvFlag()}},
      {"usage",
       Usage,
       "Sum GPU-hours by user, queue, model and precision",
       "muster usage --by user,precision --since 7d",
       {OutputFlag(/*allows_csv=*/true), CsvFlag(), UsageKeysFlag(),
        Moment("--since", &Arguments::since, "From then on, as in 7d or 2025-03-01"),
        Moment("--until", &Arguments::until, "Up to then (default: now)")}},
      {"history",
       History,
       "Write this cluster's nodes and finished jobs as files for `simulate`",
       "muster history --since 30d --to last-month",
       {{"--to",
         "DIR",
         "Where fleet.yaml and trace.csv go",
         IntoPath(&Arguments::to),
         kFiles,
         {},
         Parameter::Count::kRequired},
        Moment("--since", &Arguments::since, "Only jobs submitted from then on"),
        Switch("--force", &Arguments::force, "Replace those files if they exist")}},
      {"reload",
       Reload,
       "Make the coordinator apply its config file now, or say what is wrong with it",
       "muster reload --config admin.yaml",
       {OutputFlag()}},
  };
}

// These talk to no configured cluster.
std::vector<Command> LocalCommands() {
  const auto add_inventory = [](Arguments& arguments, Text file) {
    arguments.up.inventories.push_back(file);
    return absl::OkStatus();
  };
  return {
      {"doctor",
       Doctor,
       "Show and measure this machine's devices, and what would stop a job",
       "muster doctor --from nvidia-smi.xml",
       {OutputFlag(),
        {"--from", "CAPTURE",
         "Judge another machine by its nvidia-smi XML or CSV, sysfs tree or cpuinfo",
         IntoPath(&Arguments::from), kFiles},
        Switch("--no-probe", &Arguments::no_probe, "Go by the rules alone, and measure nothing")}},
      {"up",
       Up,
       "Run a cluster on this machine, in the foreground",
       "muster up --inventory a100.yaml --inventory t4.yaml",
       {{"--dir", "DIR", "Its state (default: ~/.local/state/muster/cluster)",
         IntoPath([](Arguments& to) -> auto& { return to.up.folder; }), kFiles},
        {"--inventory", "FILE", "Add a simulated node; may be repeated", add_inventory, kFiles},
        Number("--agents", 64,
               "Divide this machine among N agents (default: 1, or 0 with --inventory)",
               [](Arguments& to, int n) { to.up.agents = n; }),
        {"--listen", "HOST:PORT", "Default: 127.0.0.1:7420, or a free port",
         IntoPath([](Arguments& to) -> auto& { return to.up.listen; })}}},
      {kSimulateCommand,
       nullptr,
       "Replay a trace of jobs on a described fleet",
       "muster simulate --cluster fleet.yaml --trace jobs.csv",
       // For completion alone: muster-simulate has the help, and more flags.
       {{"--cluster", "FILE", "The fleet", IntoText(&Arguments::name), kFiles},
        {"--trace", "FILE", "The jobs", IntoText(&Arguments::name), kFiles}}},
      {"completion",
       Completion,
       "Print a script that makes a shell complete these commands",
       "source <(muster completion bash)",
       {{"SHELL",
         "",
         "bash, zsh or fish",
         IntoText(&Arguments::name),
         kNothing,
         {"bash", "fish", "zsh"},
         Parameter::Count::kRequired}}},
      {"schema", Schema, "Print the job file's JSON Schema, for editors",
       "muster schema > job.schema.json"},
      {"complete", Complete, "", "", {}, "-- WORD..."},
  };
}

Command MakeRoot() {
  Command root = {.name = "muster",
                  .summary = "Runs training jobs where their precision is native.",
                  .example = "muster run --gpus 2 -- python train.py",
                  .parameters = {ConfigFlag()}};
  for (const auto& group : {StartCommands(),
                            JobCommands(),
                            {SecretCommand()},
                            NodeCommands(),
                            SharingCommands(),
                            {DashboardCommand()},
                            UserCommands(),
                            BackupCommands()}) {
    for (Command command : group) {
      command.parameters.push_back(ConfigFlag());
      for (Command& inner : command.subcommands) inner.parameters.push_back(ConfigFlag());
      root.subcommands.push_back(std::move(command));
    }
  }
  std::ranges::move(LocalCommands(), std::back_inserter(root.subcommands));
  return root;
}

}  // namespace

const Command& RootCommand() {
  static const Command root = MakeRoot();
  return root;
}

}  // namespace muster::cli
