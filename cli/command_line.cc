#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "cli/commands.h"
#include "common/text/printable.h"
#include "common/text/words.h"
#include "common/version.h"

namespace muster::cli {
namespace {

using Text = const std::string&;

struct FieldFlag {
  const char* flag;
  const char* value_name;
  const char* field;
  const char* help;
};

constexpr FieldFlag kFieldFlags[] = {
    {"--name", "NAME", "name", "What to call the job (default: its script's name)"},
    {"--gpus", "N|all", "resources.gpus", "GPUs in all, one rank each"},
    {"--nodes", "N", "resources.nodes", "Spread it over exactly this many nodes"},
    {"--procs", "N", "resources.procs", "Ranks of a CPU job"},
    {"--precision", "A,B", "precision", "Acceptable ones, best first: bf16, fp16, fp32"},
    {"--priority", "N", "priority", "Higher ones start first"},
    {"--restarts", "N", "restarts", "New attempts after its own failures"},
};

// The API's text fields hold nothing else.
std::string Utf8(Text flag, Text text) {
  if (!IsUtf8(text)) throw CLI::ValidationError(flag, Quoted(text) + " is not UTF-8");
  return text;
}

std::pair<std::string, std::string> KeyAndValue(Text flag, Text text) {
  if (text.find('=') == std::string::npos || text.starts_with('=')) {
    throw CLI::ValidationError(flag, "must be KEY=VALUE, not " + Quoted(text));
  }
  Utf8(flag, text);
  return absl::StrSplit(text, absl::MaxSplits('=', 1));
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string("muster ") + Version());
    app_.get_formatter()->enable_footer_formatting(false);
    app_.footer(
        "`muster COMMAND --help` describes each.\n\n"
        "Example:\n  muster run --gpus 2 -- python train.py");
    app_.require_subcommand(0, 1);
    AddConfigFlag(app_);
    AddStartCommands();
    AddJobCommands();
    AddClusterCommands();
  }

  Result Run(std::vector<std::string> words) {
    const auto dashes = std::ranges::find(words, "--");
    if (dashes != words.end()) arguments_.new_job.command.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
    if (absl::Status known = CheckCommandName(words); !known.ok()) return known;
    std::ranges::reverse(words);  // As CLI11 wants them.
    try {
      for (Text word : arguments_.new_job.command) Utf8("the command", word);
      app_.parse(words);
    } catch (const CLI::Success& request) {
      std::ostringstream text;
      app_.exit(request, text, text);
      return Print(text.str());
    } catch (const CLI::ParseError& error) {
      return Misuse(error.what());
    }
    if (app_.get_subcommands().empty()) {
      Write(STDERR_FILENO, app_.help());
      return 2;
    }
    const CLI::App* chosen = app_.get_subcommands().front();
    if (!arguments_.new_job.command.empty() && chosen->get_option_no_throw("--gpus") == nullptr) {
      return Misuse("this command takes nothing after `--`");
    }
    return handlers_.at(chosen->get_name())(arguments_);
  }

 private:
  using Handler = Result (*)(const Arguments&);

  absl::Status CheckCommandName(const std::vector<std::string>& words) const {
    if (words.empty() || words[0].starts_with('-') || handlers_.contains(words[0])) return {};
    constexpr std::string_view kUnsupported[] = {"exec",     "queues", "secret",
                                                 "simulate", "usage",  "user"};
    if (std::ranges::count(kUnsupported, words[0]) > 0) {
      return absl::InvalidArgumentError("`muster " + words[0] +
                                        "` is not supported by this version of Muster");
    }
    std::vector<std::string_view> names;
    for (const auto& [name, handler] : handlers_) {
      if (name != kFinishCommand) names.push_back(name);
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "this version of Muster has no command ", Quoted(words[0]), "; the nearest is `",
        Nearest(words[0], names), "`, and `muster --help` lists all"));
  }

  absl::Status Misuse(Text problem) const {
    const std::vector<CLI::App*> chosen = app_.get_subcommands();
    const bool takes_command =
        !chosen.empty() && chosen[0]->get_option_no_throw("--gpus") != nullptr;
    const bool has_stray_words = problem.find("not expected") != std::string::npos;
    return absl::InvalidArgumentError(absl::StrCat(
        Printable(problem), takes_command && has_stray_words ? "; a command goes after `--`" : "",
        "; see `muster ", chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help`"));
  }

  CLI::App& Add(Text name, Handler handler, Text summary, Text example) {
    handlers_[name] = handler;
    CLI::App& command = *app_.add_subcommand(name, summary);
    command.footer("Example:\n  " + example);
    if (handler != Up && handler != Doctor) AddConfigFlag(command);
    return command;
  }

  // Calls `take` once for each time that the flag is given.
  static CLI::Option* AddFlag(CLI::App& command, Text flag, Text value_name, Text help,
                              const std::function<void(Text)>& take) {
    return command.add_option_function<std::string>(flag, take, help)
        ->type_name(value_name)
        ->trigger_on_parse();
  }

  static void AddText(CLI::App& command, Text flag, Text value_name, std::string& target,
                      Text help) {
    AddFlag(command, flag, value_name, help, [flag, &target](Text value) {
      if (value.empty()) throw CLI::ValidationError(flag, "must not be empty");
      target = value;
    });
  }

  template <typename Target>
  static void AddNumber(CLI::App& command, Text flag, Target& target, int max, Text help) {
    AddFlag(command, flag, "N", help, [flag, max, &target](Text text) {
      int number = 0;
      if (!absl::SimpleAtoi(text, &number) || number < 0 || number > max) {
        throw CLI::ValidationError(flag,
                                   absl::StrCat("must be from 0 to ", max, ", not ", Quoted(text)));
      }
      target = number;
    });
  }

  void AddConfigFlag(CLI::App& command) {
    AddText(command, "--config", "FILE", arguments_.config,
            "The cluster (default: $MUSTER_CONFIG, or ~/.config/muster/config.yaml)");
  }

  CLI::App& WithJson(CLI::App& command) {
    AddFlag(command, "-o,--output", "json", "Print the API's message as JSON", [this](Text format) {
      arguments_.json = absl::AsciiStrToLower(format) == "json";
      if (!arguments_.json && format != "text")
        throw CLI::ValidationError("-o", "must be json or text");
    });
    return command;
  }

  CLI::App& WithJob(CLI::App& command) {
    command
        .add_option_function<std::string>(
            "JOB", [this](Text job) { arguments_.job = Utf8("JOB", job); },
            "An id, or a name, which means the newest job of that name")
        ->type_name("")
        ->required();
    return command;
  }

  void WithNode(CLI::App& command) {
    command
        .add_option_function<std::string>(
            "NODE", [this](Text node) { arguments_.node = Utf8("NODE", node); }, "The node's name")
        ->type_name("")
        ->required();
    AddFlag(command, "--gpu", "N|ID", "Only this GPU, by its number in `muster top` or its id",
            [this](Text gpu) {
              if (gpu.empty()) throw CLI::ValidationError("--gpu", "must not be empty");
              arguments_.gpu = Utf8("--gpu", gpu);
            });
  }

  void Override(Text flag, std::vector<std::string> path, Text value, bool literal) {
    v1::Override& change = arguments_.new_job.overrides.emplace_back();
    change.mutable_path()->Add(path.begin(), path.end());
    change.set_value(Utf8(flag, value));
    change.set_literal(literal);
    change.set_origin(flag);
  }

  CLI::App& WithNewJob(CLI::App& command) {
    JobArguments& job = arguments_.new_job;
    command.usage(
        absl::StrCat("muster ", command.get_name(), " [JOB.yaml] [OPTIONS] [-- COMMAND...]"));
    command.add_option("JOB.yaml", job.file, "A job file, which the flags override")->type_name("");
    for (const FieldFlag& flag : kFieldFlags) {
      AddFlag(command, flag.flag, flag.value_name, flag.help, [this, flag](Text value) {
        Override(flag.flag, absl::StrSplit(flag.field, '.'), value, /*literal=*/true);
      });
    }
    AddFlag(command, "--env", "K=V", "A variable for every rank; may be repeated",
            [this](Text text) {
              const auto [name, value] = KeyAndValue("--env", text);
              Override("--env", {"env", name}, value, /*literal=*/true);
            });
    AddText(command, "--workdir", "DIR", job.workdir,
            "The folder to send along (default: this one)");
    AddFlag(command, "--set", "a.b=VALUE", "Any other field of the job file; may be repeated",
            [this](Text text) {
              const auto [field, value] = KeyAndValue("--set", text);
              Override("--set", absl::StrSplit(field, '.'), value, /*literal=*/false);
            });
    command.add_flag("--wait-for-hardware", job.wait_for_hardware,
                     "Queue it even if no known node could run it");
    for (const std::string flag : {"--queue", "--secret"}) {
      AddFlag(command, flag, "NAME", "", [flag](Text /*value*/) {
        throw CLI::ValidationError(flag, "is not supported by this version of Muster");
      })->group("");
    }
    return command;
  }

  void AddSelector(CLI::App& command, Text flag, Text help) {
    AddFlag(command, flag, "K=V", help,
            [this, flag](Text text) { arguments_.selectors.push_back(KeyAndValue(flag, text)); });
  }

  void AddStartCommands() {
    WithNewJob(Add("run", cli::Run, "Run a job, follow its output, and exit with its code",
                   "muster run --gpus 2 --precision bf16,fp16 -- python train.py"));
    CLI::App& submit = WithNewJob(
        Add("submit", Submit, "Queue a job and print its id", "id=$(muster submit job.yaml)"));
    AddFlag(submit, "--request-id", "ID", "A repeat with this id queues nothing new",
            [this](Text id) { arguments_.new_job.request_id = Utf8("--request-id", id); });
    WithJson(WithNewJob(Add("plan", Plan, "Say where a job would run, in which precision and why",
                            "muster plan --gpus 4 -- python train.py")));
  }

  void AddJobCommands() {
    CLI::App& jobs = WithJson(
        Add("jobs", Jobs, "List jobs, newest first", "muster jobs --state running --tag team=nlp"));
    AddFlag(jobs, "--state", "A,B", "pending, running, succeeded, failed or stopped",
            [this](Text text) {
              for (const std::string_view state : absl::StrSplit(Utf8("--state", text), ',')) {
                arguments_.states.push_back(absl::AsciiStrToLower(state));
              }
            });
    AddFlag(jobs, "--name", "NAME", "Only jobs of this name",
            [this](Text name) { arguments_.name = Utf8("--name", name); });
    AddSelector(jobs, "--tag", "Only jobs with this tag; may be repeated");
    AddNumber(jobs, "--limit", arguments_.limit, 1'000'000,
              "At most this many; 0 for all (default: 50, and all in JSON)");

    WithJson(
        WithJob(Add("status", Status, "Show one job and its attempts", "muster status train")));
    WithJson(WithJob(Add("why", Why, "Say why a job is waiting", "muster why train")));

    CLI::App& logs = WithJson(WithJob(
        Add("logs", Logs, "Print what a job's ranks wrote", "muster logs train -f --rank 0")));
    logs.add_flag("-f,--follow", arguments_.follow, "Go on until the job ends");
    AddNumber(logs, "--rank", arguments_.rank, 1'000'000, "Only this rank, without a prefix");

    CLI::App& wait = WithJson(WithJob(Add("wait", Wait, "Wait for a job, and exit with its code",
                                          "muster wait train --timeout 2h")));
    AddText(wait, "--timeout", "DURATION", arguments_.timeout, "Give up after this long");

    CLI::App& stop = WithJob(Add("stop", Stop, "Let a job save, and end it", "muster stop train"));
    stop.add_flag("--no-save", arguments_.no_save, "Kill it at once");
    stop.add_flag("--no-wait", arguments_.no_wait, "Return before it has ended");

    CLI::App& fetch = WithJob(Add("fetch", Fetch, "Bring back a job's outputs and checkpoints",
                                  "muster fetch train --to results"));
    AddText(fetch, "--to", "DIR", arguments_.to, "Where to (default: muster-output/NAME-ID)");
    AddNumber(fetch, "--attempt", arguments_.attempt, 1'000'000, "Only this attempt's outputs");

    WithJob(Add(kFinishCommand, FinishPrivateRun, "", "")).group("");
  }

  void AddClusterCommands() {
    CLI::App& nodes =
        WithJson(Add("nodes", Nodes, "List nodes, and what their devices run natively",
                     "muster nodes --label site=east"));
    AddFlag(nodes, "--state", "STATE", "ready, draining, unhealthy or lost", [this](Text state) {
      arguments_.states = {absl::AsciiStrToLower(Utf8("--state", state))};
    });
    AddSelector(nodes, "--label", "Only nodes with this label; may be repeated");

    WithJson(Add("top", Top, "Watch each GPU's load, memory, temperature and power",
                 "muster top --once"))
        .add_flag("--once", arguments_.once, "Print it once, as away from a terminal");
    WithNode(Add("drain", Drain, "Keep new jobs off a node, or one of its GPUs",
                 "muster drain lab-2 --gpu 1"));
    WithNode(Add("undrain", Undrain, "Put a node or a GPU back in service",
                 "muster undrain lab-2 --gpu 1"));
    CLI::App& doctor = WithJson(
        Add("doctor", Doctor, "Show and measure this machine's devices, and what would stop a job",
            "muster doctor --from nvidia-smi.xml"));
    AddText(doctor, "--from", "CAPTURE", arguments_.from,
            "Judge another machine by its nvidia-smi XML or CSV, sysfs tree or cpuinfo");
    doctor.add_flag("--no-probe", arguments_.no_probe,
                    "Go by the rules alone, and measure nothing");

    UpArguments& cluster = arguments_.up;
    CLI::App& up = Add("up", Up, "Run a cluster on this machine, in the foreground",
                       "muster up --inventory a100.yaml --inventory t4.yaml");
    AddText(up, "--dir", "DIR", cluster.folder,
            "Its state (default: ~/.local/state/muster/cluster)");
    AddFlag(up, "--inventory", "FILE", "Add a simulated node; may be repeated",
            [&cluster](Text file) { cluster.inventories.push_back(file); });
    AddNumber(up, "--agents", cluster.agents, 64,
              "Divide this machine among N agents (default: 1, or 0 with --inventory)");
    AddText(up, "--listen", "HOST:PORT", cluster.listen, "Default: 127.0.0.1:7420, or a free port");
  }

  CLI::App app_{"Runs training jobs where their precision is native.", "muster"};
  Arguments arguments_;
  std::map<std::string, Handler> handlers_;
};

}  // namespace

Result Dispatch(std::vector<std::string> words) { return CommandLine().Run(std::move(words)); }

}  // namespace muster::cli
