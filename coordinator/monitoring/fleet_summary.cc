#include "coordinator/monitoring/fleet_summary.h"

#include "absl/strings/str_cat.h"
#include "common/devices/device.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// Other calls get their turn at the engine between two pages.
constexpr size_t kNodesPerPage = 32;
constexpr int kRestPerWork = 19;
constexpr absl::Duration kLongestReuse = absl::Seconds(10);

// An agent's word, which becomes a label.
std::string BestPrecisionOf(const v1::Device& device) {
  for (const char* precision : {"bf16", "fp16"}) {
    if (std::ranges::count(device.precisions(), precision) > 0) return precision;
  }
  return "fp32";
}

FleetSummary::GpuState GpuStateOf(const v1::Node& node, const v1::Device& gpu) {
  if (!gpu.fault().empty()) return FleetSummary::kFaulty;
  if (!gpu.job_id().empty()) return FleetSummary::kBusy;
  if (gpu.drained() || StateOf(node) == NodeState::kDraining) return FleetSummary::kDrained;
  const bool is_usable = StateOf(node) == NodeState::kReady && gpu.unavailable_reason().empty();
  return is_usable ? FleetSummary::kFree : FleetSummary::kUnavailable;
}

class Summarizer {
 public:
  void Add(const v1::Node& node, const Cluster& cluster) {
    v1::FleetNode& brief = *fleet_->add_nodes();
    brief.set_name(node.name());
    brief.set_state(node.state());
    brief.set_state_reason(node.state_reason());
    brief.set_simulated(node.simulated());
    brief.set_cpus(node.cpus());
    brief.set_job_count(node.job_ids_size());
    for (const v1::Device& device : node.devices()) {
      if (!IsGpu(device)) {
        brief.set_cpu_precision(BestPrecisionOf(device));
        continue;
      }
      if (!device.fault().empty() && brief.state_reason().empty()) {
        brief.set_state_reason(absl::StrCat("GPU ", brief.kinds_size(), " ",
                                            Printable(device.fault().substr(0, 300))));
      }
      brief.add_kinds(KindOf(device));
      brief.mutable_states()->push_back(GpuStateOf(node, device));
      brief.add_jobs(IndexOf(cluster.FindJob(device.job_id())));
      const v1::Telemetry& readings = device.telemetry();
      brief.add_utilization(readings.has_utilization_percent()
                                ? std::clamp(readings.utilization_percent(), 0, 100)
                                : -1);
    }
  }

  std::shared_ptr<const v1::GetFleetResponse> fleet() const { return fleet_; }

 private:
  int KindOf(const v1::Device& gpu) {
    const auto [entry, is_new] =
        kinds_.try_emplace({gpu.model(), BestPrecisionOf(gpu)}, fleet_->kinds_size());
    if (is_new) {
      v1::DeviceKind& kind = *fleet_->add_kinds();
      kind.set_model(Printable(gpu.model().substr(0, 200)));
      kind.set_precision(entry->first.second);
    }
    return entry->second;
  }

  int IndexOf(const JobRecord* job) {
    if (job == nullptr) return -1;
    const auto [entry, is_new] = jobs_.try_emplace(job->id(), fleet_->jobs_size());
    if (is_new) {
      v1::FleetJob& brief = *fleet_->add_jobs();
      brief.set_id(job->id());
      brief.set_name(job->spec().name());
      brief.set_owner(job->owner());
      brief.set_precision(LastAttempt(*job).placement().precision());
    }
    return entry->second;
  }

  const std::shared_ptr<v1::GetFleetResponse> fleet_ = std::make_shared<v1::GetFleetResponse>();
  std::map<std::pair<std::string, std::string>, int> kinds_;
  absl::flat_hash_map<std::string, int> jobs_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const v1::GetFleetResponse>> FleetSummary::Get() {
  const absl::MutexLock lock(mutex_);
  if (engine_.Now() < good_until_) return last_;
  Summarizer summarizer;
  absl::Duration work;
  std::string after;
  for (size_t count = kNodesPerPage; count == kNodesPerPage;) {
    RETURN_IF_ERROR(engine_.Read([&](EngineState& state) {
      const absl::Time start = engine_.Now();
      const std::vector<v1::Node> page = state.cluster.nodes().List(after, kNodesPerPage);
      for (const v1::Node& node : page) summarizer.Add(node, state.cluster);
      count = page.size();
      if (count > 0) after = page.back().name();
      work += engine_.Now() - start;
      return absl::OkStatus();
    }));
  }
  // One page costs no more than any other read, and is always fresh.
  if (std::cmp_greater(summarizer.fleet()->nodes_size(), kNodesPerPage)) {
    good_until_ = engine_.Now() + std::min(work * kRestPerWork, kLongestReuse);
  }
  return last_ = summarizer.fleet();
}

}  // namespace muster
