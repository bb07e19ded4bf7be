#include "coordinator/core/spec/job_file.h"

#include <filesystem>

#include "absl/strings/match.h"
#include "common/config/document.h"
#include "common/jobs/launch.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "coordinator/core/spec/keys.h"
#include "coordinator/core/spec/read.h"
#include "coordinator/core/spec/trainer.h"
#include "coordinator/core/spec/validate.h"

namespace muster {
namespace {

using config::Value;

constexpr size_t kMaxFileNameBytes = 256;  // Each value keeps it, for messages.
// Each may have aliases, which expand as far as a whole file's may.
constexpr size_t kMaxBytesOfAllOverrides = 16 * kMiB;

size_t BytesIn(const Value& value) {
  size_t bytes = sizeof value + value.text.size() + value.key.size();
  for (const Value& child : value.children) bytes += BytesIn(child);
  return bytes;
}

// So that `--secret` and `--after` add to what the job already has.
void Inherit(const std::string& key, const google::protobuf::RepeatedPtrField<std::string>& names,
             config::Document& document) {
  for (const std::string& name : names) {
    document.Set(std::vector<std::string>{key, "+"}, {.kind = Value::Kind::kText, .text = name});
  }
}

// An environment cannot be sent along, so its path means the one that the client sees; unless the
// job makes it, or it is in an image.
void ResolvePython(const v1::ParseJobRequest& request, v1::JobSpec& spec) {
  std::string path = spec.python_env();
  if (path.starts_with('.') && !NamesPythonByPath(spec)) path += "/";
  if (path.starts_with("~/") && !request.home().empty()) {
    path.replace(0, 1, request.home());
  } else if (path.find('/') != std::string::npos && spec.setup().empty() && spec.image().empty()) {
    path = (std::filesystem::path(request.folder()) / path).native();
  }
  spec.set_python_env(
      path.starts_with('/') ? std::filesystem::path(path).lexically_normal().native() : path);
}

void ResolveCheckpointDir(const v1::ParseJobRequest& request, v1::JobSpec& spec) {
  if (spec.checkpoint_dir().starts_with("~/") && !request.home().empty()) {
    spec.mutable_checkpoint_dir()->replace(0, 1, request.home());
  }
}

// Else a later attempt would run the program that the flags have replaced.
void DropStaleResumeCommand(const v1::ParseJobRequest& request, v1::JobSpec& spec) {
  const auto overrides = [&](std::string_view key) {
    return std::ranges::any_of(request.overrides(), [&](const v1::Override& change) {
      return absl::EqualsIgnoreCase(change.path(0), key);
    });
  };
  if ((!request.command().empty() || overrides("command")) && !overrides("resume_command")) {
    spec.clear_resume_command();
  }
}

void ImplyGpus(v1::JobSpec& spec) {
  bool has_gpu_settings = false;
  ForEachKey(spec, [&](const std::string& /*path*/, const SpecKey& key, const auto& block) {
    has_gpu_settings |= key.rules.only_for() == v1::JOB_KIND_GPU && key.IsSetIn(block);
  });
  v1::Resources& resources = *spec.mutable_resources();
  if (has_gpu_settings && !resources.has_gpus() && resources.procs() == 0) {
    resources.set_all_gpus(true);
  }
}

// The keys of the maps whose own keys are the user's, so that their letter case matters.
std::vector<std::string> FreeMaps() {
  std::vector<std::string> names;
  ForEachKey({}, [&](const std::string& /*path*/, const SpecKey& key, const auto& /*block*/) {
    const v1::KeyFormat format = key.rules.format();
    if (key.field->is_map() ? format != v1::KEY_FORMAT_ARCHITECTURES
                            : format == v1::KEY_FORMAT_SWEEP) {
      names.emplace_back(key.name);
    }
  });
  return names;
}

absl::Status ApplyOverrides(const v1::ParseJobRequest& request, config::Document& document) {
  if (request.overrides_size() > 2000) {
    return absl::InvalidArgumentError("there are more than the limit of 2000 overrides");
  }
  const std::vector<std::string> free_maps = FreeMaps();
  size_t bytes = 0;
  for (const v1::Override& change : request.overrides()) {
    const std::string origin = Printable(change.origin().substr(0, 128));
    if (change.path().empty() || change.path_size() > 8) {
      return absl::InvalidArgumentError(origin + ": name a field, as in resources.gpus=2");
    }
    Value value = {.kind = Value::Kind::kText, .text = change.value(), .origin = origin};
    // As YAML, a bound such as >=11.8 would need a second pair of quotes.
    if (!change.literal() && !value.text.starts_with('>') && !value.text.starts_with("!=")) {
      ASSIGN_OR_RETURN(value, config::ParseYamlFlag(change.value(), origin));
    }
    bytes += BytesIn(value);
    if (bytes > kMaxBytesOfAllOverrides) {
      return absl::InvalidArgumentError(
          origin + ": the overrides expand past the limit of 16 MiB; use fewer aliases");
    }
    const std::vector<std::string> path(change.path().begin(), change.path().end());
    document.Set(path, std::move(value), free_maps);
  }
  // An argument takes at least two bytes of a spec.
  if (request.command_size() > config::kMaxFileBytes / 2) {
    return absl::InvalidArgumentError("the command is larger than the limit of " +
                                      FormatBytes(config::kMaxFileBytes));
  }
  if (!request.command().empty()) {
    Value list = {.kind = Value::Kind::kList, .origin = "the command line"};
    for (const std::string& argument : request.command()) {
      list.children.push_back({.kind = Value::Kind::kText, .text = argument});
    }
    document.Set(std::vector<std::string>{"command"}, std::move(list));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::ParseJobResponse> ReadAndCheck(const v1::ParseJobRequest& request,
                                                  const v1::JobSpec& base) {
  std::string_view name = request.file_name();
  name.remove_prefix(name.size() - std::min(name.size(), kMaxFileNameBytes));
  absl::StatusOr<config::Document> parsed =
      config::Document::Parse(request.text(), name.empty() ? "the job" : name);
  if (!parsed.ok() && absl::StrContains(request.text(), ": >=")) {
    return absl::InvalidArgumentError(
        absl::StrCat(parsed.status().message(), R"(; a bound needs quotes too, as in ">=11.8")"));
  }
  ASSIGN_OR_RETURN(config::Document document, std::move(parsed));
  Inherit("secrets", base.secrets(), document);
  Inherit("after", base.after(), document);
  RETURN_IF_ERROR(ApplyOverrides(request, document));
  v1::ParseJobResponse job;
  v1::JobSpec& spec = *job.mutable_spec() = base;
  ReadJob(document.root(), job);
  ForgetStaleFindings(base.trainer(), spec);
  ResolvePython(request, spec);
  ResolveCheckpointDir(request, spec);
  DropStaleResumeCommand(request, spec);
  if (request.implies_gpus()) ImplyGpus(spec);
  if (const auto found = FindProblem(job.spec())) document.FailAt(found->field, found->problem);
  RETURN_IF_ERROR(document.status());
  return job;
}

}  // namespace

absl::StatusOr<v1::ParseJobResponse> ParseJobFile(const v1::ParseJobRequest& request,
                                                  const v1::JobSpec& base) {
  absl::StatusOr<v1::ParseJobResponse> job = ReadAndCheck(request, base);
  if (!job.ok()) return ApiError(v1::ERROR_REASON_INVALID_JOB, job.status().message());
  return job;
}

}  // namespace muster
