#include "cli/job/flags.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/text/variables.h"
#include "coordinator/core/spec/validate.h"

namespace muster::cli {
namespace {

using Pair = std::pair<std::string, std::string>;

absl::Status AddOverride(JobArguments& job, Text flag, const std::vector<std::string>& path,
                         Text value, bool literal = true) {
  RETURN_IF_ERROR(CheckUtf8(value));
  v1::Override& change = job.overrides.emplace_back();
  change.mutable_path()->Add(path.begin(), path.end());
  change.set_value(value);
  change.set_literal(literal);
  change.set_origin(flag);
  return absl::OkStatus();
}

// NAME=VALUE, or the NAME of one of this process's variables.
absl::StatusOr<Pair> Variable(Text text) {
  if (text.find('=') != std::string::npos) return KeyAndValue(text);
  if (!IsVariableName(text)) {
    return absl::InvalidArgumentError("must be NAME=VALUE or a variable's NAME, not " +
                                      Quoted(text));
  }
  const char* value = std::getenv(text.c_str());
  if (value == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        "names ", text, ", which is not set here; export it, or give ", text, "=VALUE"));
  }
  // The value may be a token, so it is not repeated.
  if (!IsUtf8(value)) {
    return absl::InvalidArgumentError(absl::StrCat("names ", text, ", whose value is not UTF-8"));
  }
  return Pair(text, EscapeDollars(value));
}

}  // namespace

std::vector<Parameter> FieldFlags(JobArguments& job, std::vector<Parameter> own) {
  // `path` is dotted, and ends in ".+" to add to a list.
  const auto field = [&job](Text flag, Text value_name, Text path, Text help,
                            Completion completion = Completion::kNothing) {
    const auto take = [&job, flag, path, completion](Text value) {
      if (completion == Completion::kSecrets) RETURN_IF_ERROR(CheckSecretName(value));
      return AddOverride(job, flag, absl::StrSplit(path, '.'), value);
    };
    return Parameter{flag, value_name, help, take, completion};
  };
  std::vector<Parameter> flags = {
      field("--name", "NAME", "name", "What to call the job (default: its script's name)"),
      field("--gpus", "N|all|MIN-MAX", "resources.gpus",
            "How many GPUs in all, with one rank on each"),
      field("--nodes", "N", "resources.nodes", "Spread it over exactly this many nodes"),
      field("--procs", "N", "resources.procs", "How many ranks a CPU job has"),
      OneOf({"auto", "bf16", "fp16", "fp32"},
            field("--precision", "A,B", "precision",
                  "Acceptable precisions, best first: bf16, fp16, fp32")),
      field("--queue", "NAME", "queue", "The queue whose share it uses", Completion::kQueues),
      field("--priority", "N", "priority", "Jobs with a higher priority start first"),
      field("--restarts", "N", "restarts", "How often to start it again after it fails"),
      field("--time-limit", "DURATION", "time_limit", "Stop it after running this long"),
      field("--checkpoint-dir", "DIR", "checkpoint_dir",
            "Where it saves: in the workdir, or on a shared disk", Completion::kFiles),
      field("--resume-command", "LINE", "resume_command",
            "What to run instead, once it has saved something"),
      field("--outputs-to", "s3://BUCKET/PREFIX", "outputs_to", "Deliver its results there"),
      field("--secret", "NAME", "secrets.+", "Give the ranks this secret; may be repeated",
            Completion::kSecrets),
      field("--after", "JOB", "after.+", "Start once this has succeeded; may be repeated",
            Completion::kJobsAndSweeps),
      {"--env", "NAME[=VALUE]", "A variable for every rank, by default yours; may be repeated",
       [&job](Text text) {
         ASSIGN_OR_RETURN(const Pair pair, Variable(text));
         return AddOverride(job, "--env", {"env", pair.first}, pair.second);
       }},
      {"--set", "a.b=VALUE", "Any other field of the job file; may be repeated",
       [&job](Text text) {
         ASSIGN_OR_RETURN(const Pair pair, KeyAndValue(text));
         std::vector<std::string> path = absl::StrSplit(pair.first, '.');
         // A sweep's axis may have a dot in its name, as trainer.seed does.
         if (path.front() == "sweep") path = absl::StrSplit(pair.first, absl::MaxSplits('.', 1));
         return AddOverride(job, "--set", path, pair.second, /*literal=*/false);
       }},
      Switch("--wait-for-hardware", job.wait_for_hardware,
             "Queue it even if no known node could run it")};
  for (Parameter& flag : flags) own.emplace_back(std::move(flag)).scope = Parameter::Scope::kJob;
  return own;
}

std::vector<Parameter> NewJobFlags(JobArguments& job, std::vector<Parameter> own) {
  const auto add_input = [&job](Text text) {
    // In a job file, a relative path would start at that file's folder.
    const bool stays = text.empty() || text.starts_with('~') || absl::StrContains(text, "://");
    return AddOverride(job, "--input", {"inputs", "+"}, stays ? text : fs::absolute(text).native());
  };
  const Parameter input = {"--input", "PATH|s3://BUCKET/PREFIX",
                           "Large data that it reads; may be repeated", add_input,
                           Completion::kFiles};
  for (Parameter added :
       {PathValue("JOB.yaml", "", job.file,
                  "A job file, which the flags override; `-` is standard input"),
        PathValue("--workdir", "DIR", job.workdir, "The folder to send along (default: this one)"),
        input}) {
    own.emplace_back(std::move(added)).scope = Parameter::Scope::kJob;
  }
  return FieldFlags(job, std::move(own));
}

Parameter RequestIdFlag(JobArguments& job) {
  return {"--request-id", "ID", "A repeat with this id queues nothing new",
          [&job](Text id) { return CheckUtf8(job.request_id = id); }};
}

}  // namespace muster::cli
