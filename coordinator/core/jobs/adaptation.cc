#include "coordinator/core/jobs/adaptation.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/jobs/findings.h"
#include "common/jobs/launch.h"
#include "common/text/printable.h"
#include "coordinator/core/scheduling/software.h"

namespace muster {
namespace {

// More than a job can collect by itself: each kind and each launch mode is learnt once.
constexpr int kMaxFindings = 8;

// One way to suit the script.
struct Remedy {
  std::string action;
  std::string launch;                  // Empty keeps it.
  std::vector<std::string> precision;  // Likewise.
};

bool Lists(const v1::JobSpec& spec, std::string_view precision) {
  return std::ranges::count(spec.precision(), precision) > 0;
}

std::vector<Remedy> RemediesForOverflow(const v1::JobSpec& spec) {
  if (spec.script_findings().default_precision() && Lists(spec, "fp16")) {
    return {{.action = "it goes on in bf16", .precision = {"bf16", "fp16"}},
            {.action = "it goes on in fp32, since no cards here can run it in bf16",
             .precision = {"bf16", "fp32"}}};
  }
  std::vector<std::string> wider(spec.precision().begin(), spec.precision().end());
  std::erase(wider, "fp16");
  if (wider.empty()) return {};
  return {{.action = "it goes on in " + absl::StrJoin(wider, " or ")}};
}

std::vector<Remedy> RemediesForLaunch(const v1::JobSpec& spec, std::string_view kind) {
  std::vector<std::string> modes;
  if (kind == finding::kNeedsRanks) modes.emplace_back("per-gpu");
  if ((kind == finding::kSpawns || kind == finding::kSpreads) && spec.resources().nodes() <= 1) {
    modes.emplace_back("single");
  }
  // The launcher that the command names may come after a training that needs none.
  const bool may_launch_later =
      kind == finding::kCopies && finding::Has(spec, finding::kNeedsRanks);
  if (kind == finding::kLauncher || kind == finding::kWrapper || kind == finding::kSpawns ||
      may_launch_later) {
    modes.emplace_back("per-node");
  }
  std::vector<Remedy> remedies;
  for (const std::string& mode : modes) {
    if (finding::LedTo(spec, mode)) continue;  // That would go round in a circle.
    remedies.push_back({absl::StrCat("it starts with `launch: ", mode, "`"), mode});
  }
  return remedies;
}

// Best first.
std::vector<Remedy> RemediesFor(const v1::JobSpec& spec, std::string_view kind) {
  if (finding::IsAboutLaunch(kind)) {
    return spec.script_findings().default_launch() ? RemediesForLaunch(spec, kind)
                                                   : std::vector<Remedy>();
  }
  if (!finding::IsAboutPrecision(kind) || finding::Has(spec, kind)) return {};
  if (kind == finding::kOverflow) return RemediesForOverflow(spec);
  Remedy remedy = {.action = "it runs only where bf16 is native"};
  if (spec.script_findings().default_precision() && !Lists(spec, "bf16")) {
    remedy.precision = {"bf16", "fp16"};
  }
  return {remedy};
}

void EraseFindings(v1::JobSpec& spec, bool (*is_stale)(std::string_view kind)) {
  auto& findings = *spec.mutable_script_findings()->mutable_findings();
  findings.erase(std::remove_if(findings.begin(), findings.end(),
                                [&](const v1::Finding& each) { return is_stale(each.kind()); }),
                 findings.end());
}

}  // namespace

bool Adapt(v1::JobSpec& spec, v1::Finding& finding, CouldRun could_run) {
  for (const Remedy& remedy : RemediesFor(spec, finding.kind())) {
    v1::JobSpec adapted = spec;
    v1::Finding& added = *adapted.mutable_script_findings()->add_findings() = finding;
    added.set_action(remedy.action);
    added.set_launch(remedy.launch);
    if (!remedy.launch.empty()) adapted.set_launch(remedy.launch);
    if (!remedy.precision.empty()) {
      adapted.mutable_precision()->Assign(remedy.precision.begin(), remedy.precision.end());
    }
    if (!could_run(adapted)) continue;
    finding = added;
    spec = std::move(adapted);
    return true;
  }
  return false;
}

std::string AdviceOn(const v1::JobSpec& spec, const v1::Finding& finding) {
  const std::string& kind = finding.kind();
  if (kind == finding::kOverflow) {
    if (finding::Has(spec, kind)) {
      return "a wider precision did not help, so look at the learning rate and the data";
    }
    return Lists(spec, "fp32") || spec.script_findings().default_precision()
               ? "no node here can run it in another of its precisions"
               : "allow a wider one, as in `precision: [bf16, fp32]`";
  }
  if (kind == finding::kNeedsBf16) return "no node here can run it with native bf16";
  const std::string one = spec.resources().gpus() > 0 ? "`--gpus 1`" : "`--procs 1`";
  if (kind == finding::kCopies) {
    return absl::StrCat("ask for ", one, ", or have the script use DistributedDataParallel, ",
                        "Trainer, accelerate or Lightning; `launch: single` suits a command that "
                        "hands out the cards itself, and `launch: per-gpu` runs copies anyway");
  }
  if (kind == finding::kSpawns || kind == finding::kSpreads) {
    return "such a script can use only one node, so ask for no more GPUs than one node has, and "
           "leave out `resources.nodes`";
  }
  return "no one launch mode suits all that the command runs; split it into jobs with `after`, or "
         "set `launch`";
}

bool CanMoveToBf16(const v1::JobSpec& spec, CouldRun could_run) {
  // Whoever enforces a list without bf16 wants such a script to fail.
  const bool may_move = GuardModeOf(spec) == GuardMode::kSteer ||
                        (GuardModeOf(spec) == GuardMode::kEnforce && Lists(spec, "bf16"));
  if (!may_move || spec.has_trainer()) return false;
  v1::JobSpec trial = spec;
  v1::Finding finding;
  finding.set_kind(finding::kNeedsBf16);
  return Adapt(trial, finding, could_run);
}

void Readapt(v1::JobSpec& spec, const v1::ScriptFindings& inherited, CouldRun could_run) {
  for (const v1::Finding& given : inherited.findings() | std::views::take(kMaxFindings)) {
    // They have come by way of the client.
    v1::Finding finding;
    finding.set_kind(given.kind());
    finding.set_evidence(Printable(given.evidence().substr(0, 1000)));
    finding.set_job_id(Printable(given.job_id().substr(0, 64)));
    Adapt(spec, finding, could_run);
  }
}

void UndoChoices(v1::JobSpec& spec) {
  // A job that was stored without findings does not say whether it named its launch mode.
  if (spec.has_script_findings() ? spec.script_findings().default_launch()
                                 : spec.launch() == DefaultLaunch(spec)) {
    spec.clear_launch();
  }
  if (spec.script_findings().default_precision()) spec.clear_precision();
  spec.mutable_script_findings()->clear_default_precision();
}

void DropStaleFindings(const v1::JobSpec& before, v1::JobSpec& after) {
  if (!std::ranges::equal(before.precision(), after.precision())) {
    after.mutable_script_findings()->clear_default_precision();
    EraseFindings(after, finding::IsAboutPrecision);
  }
  if (before.command().SerializeAsString() != after.command().SerializeAsString() ||
      before.workdir().tree() != after.workdir().tree()) {
    after.mutable_script_findings()->clear_findings();
  }
}

}  // namespace muster
