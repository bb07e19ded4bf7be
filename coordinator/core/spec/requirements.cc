#include "coordinator/core/spec/requirements.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/jobs/launch.h"
#include "common/requirements/architecture.h"
#include "common/requirements/requirement.h"
#include "common/text/names.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr size_t kMaxLineBytes = 256;
constexpr int kMaxPackages = 256;
constexpr int kMaxModels = 32;

using Problem = std::optional<std::string>;

Problem ProblemWithLine(std::string_view text) {
  if (text.size() <= kMaxLineBytes && Printable(text) == text) return std::nullopt;
  return absl::StrCat("must be one line of at most ", kMaxLineBytes, " bytes, not ", Quoted(text));
}

Problem ProblemWithPlatform(std::string_view text) {
  if (Problem problem = ProblemWithLine(text)) return problem;
  const absl::Status status = requirements::Specifier::ParseMinimum(text).status();
  if (status.ok()) return std::nullopt;
  return absl::StrCat("must be a version or bounds, such as \">=11.8,<13\": ", status.message());
}

Problem ProblemWithArch(const std::string& vendor, std::string_view text) {
  if (vendor != "nvidia" && vendor != "amd") {
    return "is not nvidia or amd; choose other GPUs with `resources.models`";
  }
  if (Problem problem = ProblemWithLine(text)) return problem;
  const absl::Status status = requirements::ArchBound::Parse(*ParseVendor(vendor), text).status();
  if (status.ok()) return std::nullopt;
  return absl::StrCat("must bound or list architectures: ", status.message());
}

Problem ProblemWithList(const google::protobuf::RepeatedPtrField<std::string>& items, int limit,
                        Problem (*check)(std::string_view)) {
  if (items.size() > limit) return absl::StrCat("has more than the limit of ", limit, " entries");
  for (const std::string& item : items) {
    if (Problem problem = check(item)) return problem;
  }
  return std::nullopt;
}

Problem ProblemWithPythonEnv(const v1::JobSpec& spec) {
  if (spec.python_env().empty()) return std::nullopt;
  if (spec.has_trainer())
    return "is for commands; the built-in trainer uses no Python, so remove it";
  const std::string& python = spec.python_env();
  if (NamesPythonByPath(spec)) {
    if (python.size() <= 1024 && Printable(python) == python &&
        python.find(':') == std::string::npos)
      return std::nullopt;
    return "must be a path of up to 1024 bytes, without a colon";
  }
  if (!spec.image().empty()) return "must be a path in the `image`, since a name means the node's";
  if (IsValidName(python)) return std::nullopt;
  return "must be a path such as ./.venv, or the NAME in an agent's `--python NAME=PATH`";
}

}  // namespace

Problem ProblemWithPackage(std::string_view line) {
  if (Problem problem = ProblemWithLine(line)) return problem;
  const absl::Status status = requirements::Requirement::Parse(line).status();
  if (status.ok()) return std::nullopt;
  return absl::StrCat("cannot take ", Quoted(line), ": ", status.message());
}

Problem ProblemWithModel(std::string_view pattern) {
  if (Problem problem = ProblemWithLine(pattern)) return problem;
  if (std::ranges::any_of(pattern, absl::ascii_isalnum)) return std::nullopt;
  return absl::StrCat("needs words of a model's name, such as A100 or \"RTX 40*\", not ",
                      Quoted(pattern));
}

std::optional<SpecProblem> FindRequirementProblem(const v1::JobSpec& spec) {
  std::optional<SpecProblem> first;
  const auto check = [&](std::string_view field, const Problem& problem) {
    if (problem && !first) first = {std::string(field), *problem};
  };
  const v1::Requirements& needs = spec.requirements();
  check("requires.cuda", ProblemWithPlatform(needs.cuda()));
  check("requires.rocm", ProblemWithPlatform(needs.rocm()));
  check("requires.python", ProblemWithList(needs.python(), kMaxPackages, ProblemWithPackage));
  check("python_env", ProblemWithPythonEnv(spec));
  const v1::Resources& resources = spec.resources();
  check("resources.models", ProblemWithList(resources.models(), kMaxModels, ProblemWithModel));
  check("resources.exclude_models",
        ProblemWithList(resources.exclude_models(), kMaxModels, ProblemWithModel));
  for (const auto& [vendor, text] : resources.arch()) {
    check("resources.arch." + vendor.substr(0, 64), ProblemWithArch(vendor, text));
  }
  return first;
}

}  // namespace muster
