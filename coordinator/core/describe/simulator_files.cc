#include "coordinator/core/describe/simulator_files.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/rpc/time.h"
#include "common/text/units.h"
#include "coordinator/core/jobs/accounting.h"

namespace muster {
namespace {

// For printable text.
std::string YamlText(std::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "''"}}), "'");
}

std::string YamlDuration(absl::Duration duration) {
  return duration == absl::InfiniteDuration() ? "never"
                                              : absl::StrCat(absl::ToInt64Seconds(duration), "s");
}

std::string QuotaOf(const scheduler::Quota& quota) {
  return absl::StrCat("guaranteed: ", quota.guaranteed,
                      quota.max < scheduler::kUnlimited ? absl::StrCat(", max: ", quota.max) : "");
}

std::string RulesOf(const scheduler::Policy& policy) {
  std::string text =
      absl::StrCat("min_run: ", YamlDuration(policy.min_run), "\nturn: ", YamlDuration(policy.turn),
                   "\nreserve_after: ", YamlDuration(policy.reserve_after),
                   "\nreserve_for: ", YamlDuration(policy.reserve_for),
                   "\nhalf_life: ", YamlDuration(policy.half_life), "\n");
  if (!policy.queues.empty()) text += "queues:\n";
  for (const auto& [name, rules] : policy.queues) {
    absl::StrAppend(&text, "  ", YamlText(name), ": {", QuotaOf(rules.total),
                    ", time_limit: ", YamlDuration(rules.time_limit));
    if (rules.max_per_user < scheduler::kUnlimited) {
      absl::StrAppend(&text, ", max_per_user: ", rules.max_per_user);
    }
    if (rules.max_priority < scheduler::kUnlimited) {
      absl::StrAppend(&text, ", max_priority: ", rules.max_priority);
    }
    const std::string models = absl::StrJoin(rules.models, ", ", [](std::string* out, auto& entry) {
      absl::StrAppend(out, YamlText(entry.first), ": {", QuotaOf(entry.second), "}");
    });
    absl::StrAppend(&text, models.empty() ? "" : absl::StrCat(", models: {", models, "}"), "}\n");
  }
  return text;
}

}  // namespace

std::string FleetFileOf(const Cluster& cluster) {
  const scheduler::Fleet& fleet = cluster.nodes().fleet();
  std::map<std::string, int> kinds;
  for (const auto& [name, node] : cluster.nodes().not_lost()) {
    std::map<std::string, int> gpus;
    for (int i = 0; i < std::ssize(node->idle.gpus); ++i) {
      const scheduler::ClassId id = node->idle.gpus[i].device_class;
      const scheduler::DeviceClass& gpu = fleet.device_class(id);
      ++gpus[absl::StrFormat(
          "vendor: %s, model: %s, arch: %s, pci_id: 0x%04x, memory: %dMiB, speed: %g",
          Name(gpu.vendor), YamlText(gpu.model), YamlText(gpu.arch),
          node->record.node().devices(i).pci_id() & 0xFFFF, gpu.memory_bytes / kMiB,
          fleet.speed(id))];
    }
    if (gpus.empty()) continue;
    ++kinds[absl::StrJoin(gpus, "", [](std::string* out, const auto& entry) {
      absl::StrAppend(out, "      - {", entry.first, ", count: ", entry.second, "}\n");
    })];
  }
  std::string text = "nodes:\n";
  for (const auto& [devices, count] : kinds) {
    absl::StrAppend(&text, "  - count: ", count, "\n    devices:\n", devices);
  }
  return text + RulesOf(cluster.options().policy);
}

std::string TraceRowOf(const JobRecord& job) {
  // In V100-seconds: what was kept, and the last attempt, which is all that a failed job did.
  double work = 0;
  const AttemptRecord* longest = nullptr;
  double most = 0;
  for (const AttemptRecord& attempt : job.attempts()) {
    const absl::Time start = FromProto(attempt.start_time());
    const bool is_whole =
        &attempt == &LastAttempt(job) || attempt.outcome() == records::OUTCOME_FAILED;
    const absl::Time until = is_whole ? HeldUntil(attempt, start) : KeptUntil(attempt, start);
    const double done = absl::ToDoubleSeconds(until - start) * attempt.slowest_speed() *
                        attempt.placement().world_size();
    work += done;
    if (done > most) {
      most = done;
      longest = &attempt;
    }
  }
  if (longest == nullptr) return "";
  const v1::JobSpec& spec = job.spec();
  const int gpus = longest->placement().world_size();
  return absl::StrFormat("%.3f,%d,%.3f,%g,%s,%g,%s,%s,%d,%s,%v\n",
                         absl::ToDoubleSeconds(FromProto(job.submit_time()) - absl::UnixEpoch()),
                         gpus, std::max(work / gpus / longest->slowest_speed(), 0.001),
                         longest->slowest_speed(), absl::StrJoin(spec.precision(), " "),
                         static_cast<double>(spec.resources().gpu_memory_bytes()) / kGiB,
                         job.owner(), QueueOf(spec), spec.priority(),
                         spec.has_time_limit() ? absl::StrCat(spec.time_limit().seconds()) : "",
                         job.by_plain_user());
}

}  // namespace muster
