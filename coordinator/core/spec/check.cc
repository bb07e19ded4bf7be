#include "coordinator/core/spec/check.h"

#include <algorithm>
#include <set>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/files/digest.h"
#include "common/files/tree.h"
#include "common/files/workdir/left_out.h"
#include "common/jobs/bucket_url.h"
#include "common/jobs/urls.h"
#include "common/precision/precision.h"
#include "common/requirements/architecture.h"
#include "common/requirements/requirement.h"
#include "common/rpc/time.h"
#include "common/text/names.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster {
namespace {

using google::protobuf::DownCastMessage;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using ValueProblem = std::optional<std::string>;

constexpr size_t kMaxArgumentBytes = 100 * kKiB;  // Linux takes 128 KiB for one argument.
constexpr size_t kMaxNodePathBytes = 1024;

// A job that set these would break its own rendezvous or reach another job's GPUs.
constexpr std::string_view kReservedVariables[] = {
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "NODE_RANK",
    "MUSTER_AFTER_DIR",
    "MUSTER_ATTEMPT",
    "MUSTER_AUTO_CHECKPOINT",
    "MUSTER_GANG_PRECISIONS",
    "MUSTER_GRACE_SECONDS",
    "MUSTER_LAUNCH",
    "MUSTER_NODE_PRECISIONS",
    "MUSTER_PRECISION_GUARD",
    "MUSTER_SETUP_DIR",
    "MUSTER_VENDOR",
    "MUSTER_CHECKPOINT_DIR",
    "MUSTER_DEVICE",
    "MUSTER_EVENTS",
    "MUSTER_JOB_DIR",
    "MUSTER_JOB_ID",
    "MUSTER_LASTING_DIRS",
    "MUSTER_SCRATCH_DIR",
    "MUSTER_NODE",
    "MUSTER_OUTPUT_DIR",
    "MUSTER_PRECISION",
    "MUSTER_PRECISION_GRANTED",
    "MUSTER_RESUME_FROM",
    "MUSTER_SIMULATED",
    "MUSTER_BF16_ELSEWHERE",
    "MUSTER_HAS_OVERFLOWED",
    "MUSTER_HOOK",
    "MUSTER_LAUNCH_SOURCE",
    "MUSTER_RANK",
    "MUSTER_RESTART_COUNT",
    "MUSTER_SIMULATED_CARDS",
    "MUSTER_WORLD_SIZE",
};

ValueProblem ProblemWithArgument(std::string_view text) {
  if (absl::StrContains(text, '\0')) return "must not hold a NUL character";
  if (text.size() <= kMaxArgumentBytes) return std::nullopt;
  return "is longer than the limit of 100 KiB; put it in a file in the workdir";
}

ValueProblem ProblemWithLine(const SpecKey& key, std::string_view text) {
  const int limit = key.rules.max_bytes();
  if (limit == 0 || (std::ssize(text) <= limit && Printable(text) == text)) return std::nullopt;
  return absl::StrCat("must be one line of at most ", limit, " bytes, not ", Quoted(text));
}

ValueProblem ProblemWithAbsolutePath(std::string_view path) {
  if (path.starts_with('/') && path.size() <= kMaxNodePathBytes && Printable(path) == path) {
    return std::nullopt;
  }
  return "must be absolute paths of up to 1024 bytes, not " + Quoted(path);
}

ValueProblem ProblemWithRelativePath(std::string_view path) {
  if (!NormalizedPath(path))
    return "must be relative paths inside the workdir, not " + Quoted(path);
  if (!absl::StrContains(path, '*')) return std::nullopt;
  return "takes files and folders, not patterns such as " + Quoted(path);
}

ValueProblem ProblemWithName(const SpecKey& key, std::string_view name) {
  if (IsValidName(name)) return std::nullopt;
  if (key.rules.noun().empty()) {
    return absl::StrCat("must be ", kNameRule, ", such as `", ToValidName(name, "my-job"), "`");
  }
  return key.WithAdvice(absl::StrCat("must be ", key.rules.noun(), ", of ", kNameRule));
}

ValueProblem ProblemWithPython(std::string_view python) {
  if (absl::StrContains(python, '/')) {
    if (absl::StrContains(python, ':')) return "must be a path without a colon";
  } else if (!IsValidName(python)) {
    return "must be a path such as ./.venv, or the NAME in an agent's `--python NAME=PATH`";
  }
  return std::nullopt;
}

// `lead`, and the reason that a parser gave, if it failed.
ValueProblem ProblemIfFailed(const absl::Status& parsed, std::string_view lead) {
  if (parsed.ok()) return std::nullopt;
  return absl::StrCat(lead, ": ", parsed.message());
}

ValueProblem ProblemWithBucketUrl(std::string_view text) {
  const absl::Status parsed = ParseBucketUrl(text).status();
  return parsed.ok() ? std::nullopt : ValueProblem(parsed.message());
}

ValueProblem ProblemWithFormat(const SpecKey& key, std::string_view text) {
  switch (key.rules.format()) {
    case v1::KEY_FORMAT_NAME:
      return ProblemWithName(key, text);
    case v1::KEY_FORMAT_VARIABLE:
      // The text is not repeated, since it may be a secret's value.
      if (const auto problem = ProblemWithVariable(text)) return "has an entry that " + *problem;
      return std::nullopt;
    case v1::KEY_FORMAT_SCRIPT:
      return ProblemWithArgument(text);
    case v1::KEY_FORMAT_GPU_MODEL:
      if (std::ranges::any_of(text, absl::ascii_isalnum)) return std::nullopt;
      return "needs words of a model's name, such as A100 or \"RTX 40*\", not " + Quoted(text);
    case v1::KEY_FORMAT_VERSION_BOUNDS:
      return ProblemIfFailed(requirements::Specifier::ParseMinimum(text).status(),
                             "must be a version or bounds, such as \">=11.8,<13\"");
    case v1::KEY_FORMAT_PACKAGE:
      return ProblemIfFailed(requirements::Requirement::Parse(text).status(),
                             "cannot take " + Quoted(text));
    case v1::KEY_FORMAT_PYTHON:
      return ProblemWithPython(text);
    case v1::KEY_FORMAT_IMAGE:
      if (text.find_first_of("-.") != 0 && std::ranges::all_of(text, absl::ascii_isgraph)) {
        return std::nullopt;
      }
      return "must be an image's name, such as pytorch/pytorch:latest, or the absolute path of a "
             ".sif file";
    case v1::KEY_FORMAT_ABSOLUTE_PATH:
      return ProblemWithAbsolutePath(text);
    case v1::KEY_FORMAT_RELATIVE_PATH:
      return ProblemWithRelativePath(text);
    case v1::KEY_FORMAT_BUCKET_URL:
      return ProblemWithBucketUrl(text);
    case v1::KEY_FORMAT_CHECKPOINT_DIR:
      if (NormalizedCheckpointDir(text)) return std::nullopt;
      return "must be a folder inside the workdir, such as `out`, or the absolute path of one on a "
             "shared disk, such as `/shared/run1`";
    default:
      return std::nullopt;
  }
}

ValueProblem ProblemWithEntry(const SpecKey& key, const std::string& name, std::string_view text) {
  if (auto problem = ProblemWithLine(key, text)) return problem;
  switch (key.rules.format()) {
    case v1::KEY_FORMAT_VARIABLE:
      if (auto problem = ProblemWithVariable(name)) return problem;
      return ProblemWithArgument(text);
    case v1::KEY_FORMAT_LABELS:
      if (IsValidKey(name)) return std::nullopt;
      return absl::StrCat("needs a key of ", kNameRule);
    case v1::KEY_FORMAT_ARCHITECTURES:
      if (name != "nvidia" && name != "amd") {
        return "is not nvidia or amd; choose other GPUs with `resources.models`";
      }
      return ProblemIfFailed(requirements::ArchBound::Parse(*ParseVendor(name), text).status(),
                             "must bound or list architectures");
    default:
      return std::nullopt;
  }
}

ValueProblem ProblemWithCommand(const v1::Command& command) {
  if (!command.shell().empty() && !command.args().empty()) {
    return "must be a shell line or a list of arguments, not both";
  }
  for (const std::string& argument : command.args()) {
    if (auto problem = ProblemWithArgument(argument)) return problem;
  }
  return ProblemWithArgument(command.shell());
}

ValueProblem ProblemWithInput(const SpecKey& key, const v1::Input& input) {
  if (!input.url().empty()) {
    if (auto problem = ProblemWithBucketUrl(input.url())) return problem;
  }
  for (const std::string* path : {&input.path(), &input.source()}) {
    if (auto problem = ProblemWithUrl(key.name, *path)) return problem;
  }
  if (!IsSafePath(input.path())) {
    return "must appear inside the workdir, not at " + Quoted(input.path());
  }
  const bool is_elsewhere = !input.source().empty() || !input.url().empty();
  if ((is_elsewhere ? !input.tree().empty() : !IsDigest(input.tree())) ||
      (!input.source().empty() && !input.url().empty())) {
    return "need exactly one of a tree's digest, a source and a URL";
  }
  return input.source().empty() ? std::nullopt : ProblemWithAbsolutePath(input.source());
}

// Its `field` follows the key's path.
std::optional<SpecProblem> FindWorkdirProblem(const SpecKey& key, const v1::Workdir& workdir) {
  if (auto problem = ProblemWithUrl(key.name, workdir.path())) return {{"", *problem}};
  if (!workdir.tree().empty() && !IsDigest(workdir.tree())) return {{".tree", "must be a digest"}};
  if (!workdir.path().empty() && !(workdir.path().starts_with('/') && workdir.tree().empty())) {
    return {{".path", "must be absolute, and not given together with a tree"}};
  }
  if (auto problem = ProblemWithArgument(workdir.path())) return {{".path", *problem}};
  size_t bytes = 0;
  for (const auto& [path, rule] : workdir.left_out()) {
    bytes += path.size() + rule.size();
    if (IsLeftOutEntry(path, rule)) continue;
    return {{".left_out",
             "must have relative paths and their rules, each one line of at most 256 bytes"}};
  }
  if (workdir.left_out().size() > kMaxLeftOutEntries || bytes > kMaxLeftOutBytes) {
    return {{".left_out", "is past the limit of 256 entries or 8 KiB"}};
  }
  return std::nullopt;
}

// One end of a key's range, in seconds for a duration and in bytes for a size.
double AmountOf(const SpecKey& key, std::string_view bound) {
  if (key.IsDuration()) return absl::ToDoubleSeconds(ParseDuration(bound).value());
  if (key.rules.format() == v1::KEY_FORMAT_SIZE)
    return static_cast<double>(ParseBytes(bound).value());
  double number = 0;
  CHECK(absl::SimpleAtod(bound, &number)) << key.name;
  return number;
}

ValueProblem ProblemWithAmount(const SpecKey& key, double amount) {
  if (key.rules.range().empty()) return std::nullopt;
  const auto [least, most] = key.Range();
  if (AmountOf(key, least) <= amount && amount <= AmountOf(key, most)) return std::nullopt;
  std::string problem = "must be from " + key.rules.range();
  if (key.rules.format() == v1::KEY_FORMAT_DURATION_OR_NEVER) return problem + ", or `never`";
  if (key.IsDuration() || key.rules.format() == v1::KEY_FORMAT_SIZE) return problem;
  return absl::StrFormat("%s, not %.15g", problem, amount);
}

ValueProblem ProblemWithDurationKey(const SpecKey& key, const Message& block) {
  const google::protobuf::Reflection& fields = *block.GetReflection();
  const FieldDescriptor* never = block.GetDescriptor()->FindFieldByName(key.rules.never_field());
  if (never != nullptr && fields.GetBool(block, never)) {
    return "must be a duration or `never`, not both";
  }
  const auto& duration =
      DownCastMessage<google::protobuf::Duration>(fields.GetMessage(block, key.field));
  return ProblemWithAmount(key, absl::ToDoubleSeconds(FromProto(duration)));
}

ValueProblem ProblemWithItems(const SpecKey& key, const Message& block) {
  const google::protobuf::Reflection& fields = *block.GetReflection();
  if (key.rules.format() == v1::KEY_FORMAT_INPUT) {
    for (const v1::Input& input : fields.GetRepeatedFieldRef<v1::Input>(block, key.field)) {
      if (auto problem = ProblemWithInput(key, input)) return problem;
    }
    return std::nullopt;
  }
  std::set<std::string> precisions;
  for (const std::string& text : fields.GetRepeatedFieldRef<std::string>(block, key.field)) {
    if (auto problem = ProblemWithText(key, text)) return problem;
    if (key.rules.format() == v1::KEY_FORMAT_PRECISION && !precisions.insert(text).second) {
      return absl::StrCat("lists ", Quoted(text), " twice");
    }
  }
  return std::nullopt;
}

ValueProblem ProblemWithValue(const SpecKey& key, const Message& block) {
  const google::protobuf::Reflection& fields = *block.GetReflection();
  if (key.field->is_repeated()) return ProblemWithItems(key, block);
  if (key.IsDuration()) return ProblemWithDurationKey(key, block);
  if (key.rules.format() == v1::KEY_FORMAT_COMMAND) {
    return ProblemWithCommand(DownCastMessage<v1::Command>(fields.GetMessage(block, key.field)));
  }
  switch (key.field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return ProblemWithAmount(key, fields.GetInt32(block, key.field));
    case FieldDescriptor::CPPTYPE_INT64:
      return ProblemWithAmount(key, static_cast<double>(fields.GetInt64(block, key.field)));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return ProblemWithAmount(key, fields.GetDouble(block, key.field));
    case FieldDescriptor::CPPTYPE_STRING:
      return ProblemWithText(key, fields.GetString(block, key.field));
    default:
      return std::nullopt;
  }
}

// Its `field` follows the key's path.
std::optional<SpecProblem> FindKeyProblem(const SpecKey& key, const Message& block) {
  const google::protobuf::Reflection& fields = *block.GetReflection();
  if (key.field->is_repeated()) {
    const int items = fields.FieldSize(block, key.field);
    if (auto problem = ProblemWithCount(key, items)) return {{"", *problem}};
  }
  if (key.rules.format() == v1::KEY_FORMAT_WORKDIR) {
    return FindWorkdirProblem(key,
                              DownCastMessage<v1::Workdir>(fields.GetMessage(block, key.field)));
  }
  if (key.field->is_map()) {
    for (const auto& [name, text] : key.EntriesIn(block)) {
      const ValueProblem problem = ProblemWithEntry(key, name, text);
      if (problem) return {{"." + name.substr(0, 128), *problem}};
    }
  } else if (auto problem = ProblemWithValue(key, block)) {
    return {{"", *problem}};
  }
  return std::nullopt;
}

}  // namespace

std::optional<SpecProblem> FindValueProblem(const v1::JobSpec& spec) {
  std::optional<SpecProblem> first;
  ForEachKey(spec, [&](const std::string& path, const SpecKey& key, const Message& block) {
    if (first || key.IsTrainerOption() || !key.IsSetIn(block)) return;
    first = FindKeyProblem(key, block);
    if (first) first->field.insert(0, path);
  });
  return first;
}

std::optional<std::string> ProblemWithText(const SpecKey& key, std::string_view text) {
  constexpr v1::KeyFormat kPaths[] = {v1::KEY_FORMAT_ABSOLUTE_PATH, v1::KEY_FORMAT_RELATIVE_PATH,
                                      v1::KEY_FORMAT_CHECKPOINT_DIR};
  // First, since the other refusals repeat the text, and a URL may hold a token.
  if (std::ranges::count(kPaths, key.rules.format()) > 0) {
    if (auto problem = ProblemWithUrl(key.name, text)) return problem;
  }
  if (auto problem = ProblemWithLine(key, text)) return problem;
  const std::vector<std::string_view> choices = key.Choices();
  if (!choices.empty() && std::ranges::count(choices, text) == 0) {
    return absl::StrCat(key.field->is_repeated() ? "must list " : "must be ", Alternatives(choices),
                        ", not ", Quoted(text));
  }
  return ProblemWithFormat(key, text);
}

std::optional<std::string> ProblemWithCount(const SpecKey& key, int64_t items) {
  const int limit = key.rules.max_items();
  if (limit == 0 || items <= limit) return std::nullopt;
  return key.WithAdvice(absl::StrCat("has more than the limit of ", limit, " entries"));
}

bool IsVariableName(std::string_view name) {
  return !name.empty() && name.size() <= 256 && !absl::ascii_isdigit(name.front()) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

std::optional<std::string> ProblemWithVariable(std::string_view name) {
  if (!IsVariableName(name)) return "is not a variable's name; use letters, digits and underscores";
  const bool guards_cards = name.starts_with("MUSTER_OWN_") || name.starts_with("MUSTER_SET_");
  if (!guards_cards && std::ranges::count(kReservedVariables, name) == 0) return std::nullopt;
  return "is set by Muster for each rank; remove it";
}

std::optional<std::string> NormalizedCheckpointDir(std::string_view path) {
  const size_t slashes = std::min(path.find_first_not_of('/'), path.size());
  std::optional<std::string> normal = NormalizedPath(path.substr(slashes));
  if (!normal || *normal == ".") return std::nullopt;
  if (slashes == 0) return normal;
  if (ProblemWithAbsolutePath(path)) return std::nullopt;
  return "/" + *normal;
}

}  // namespace muster
