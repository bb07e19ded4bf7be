#include "coordinator/monitoring/scrape.h"

#include "common/status/macros.h"
#include "common/version.h"
#include "coordinator/core/describe/shares.h"
#include "prometheus/gauge.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"

namespace muster {
namespace {

using GaugeFamily = prometheus::Family<prometheus::Gauge>;

GaugeFamily& AddGauges(prometheus::Registry& registry, const std::string& name,
                       const std::string& help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
}

void MeasureFleet(const v1::GetFleetResponse& fleet, prometheus::Registry& registry) {
  static const std::map<char, std::string> states = {{FleetSummary::kFree, "free"},
                                                     {FleetSummary::kBusy, "busy"},
                                                     {FleetSummary::kFaulty, "faulty"},
                                                     {FleetSummary::kDrained, "drained"},
                                                     {FleetSummary::kUnavailable, "unavailable"}};
  struct Tally {
    std::map<char, int> gpus;
    int assigned = 0;
    int readings = 0;
    double utilization = 0;
  };
  std::map<std::string, Tally> tallies = {{"bf16", {}}, {"fp16", {}}, {"fp32", {}}};
  std::map<std::string_view, int> nodes;
  for (const v1::FleetNode& node : fleet.nodes()) {
    ++nodes[node.state()];
    for (int i = 0; i < node.kinds_size(); ++i) {
      Tally& tally = tallies[fleet.kinds(node.kinds(i)).precision()];
      ++tally.gpus[node.states()[i]];
      if (node.jobs(i) < 0) continue;
      ++tallies[fleet.jobs(node.jobs(i)).precision()].assigned;
      if (node.utilization(i) < 0) continue;
      ++tally.readings;
      tally.utilization += node.utilization(i) / 100.0;
    }
  }

  GaugeFamily& by_state = AddGauges(registry, "muster_nodes", "Known nodes, by state.");
  for (const std::string_view state : kApiWords<NodeState>) {
    by_state.Add({{"state", std::string(state)}}).Set(nodes[state]);
  }
  GaugeFamily& gpus =
      AddGauges(registry, "muster_gpus", "GPUs, by their best native precision and their state.");
  GaugeFamily& assigned =
      AddGauges(registry, "muster_assigned_gpus",
                "GPUs that jobs hold, by the precision that the job was given.");
  GaugeFamily& utilization =
      AddGauges(registry, "muster_gpu_utilization_ratio",
                "The mean utilization of held GPUs that report one, by best native precision.");
  for (auto& [precision, tally] : tallies) {
    for (const auto& [letter, state] : states) {
      gpus.Add({{"precision", precision}, {"state", state}}).Set(tally.gpus[letter]);
    }
    assigned.Add({{"precision", precision}}).Set(tally.assigned);
    if (tally.readings == 0) continue;
    utilization.Add({{"precision", precision}}).Set(tally.utilization / tally.readings);
  }
}

void MeasureShares(const Cluster& cluster, prometheus::Registry& registry) {
  const v1::ListQueuesResponse shares = DescribeShares(cluster);
  const auto per_queue = [&](const std::string& name, const std::string& help, auto value) {
    GaugeFamily& family = AddGauges(registry, "muster_queue_" + name, help);
    for (const v1::Queue& queue : shares.queues()) {
      family.Add({{"queue", QueueLabel(queue.name(), cluster)}})
          .Increment(static_cast<double>(std::invoke(value, queue)));
    }
  };
  per_queue("running_jobs", "Jobs that hold devices.", &v1::Queue::running_jobs);
  per_queue("pending_jobs", "Jobs that wait for devices.", &v1::Queue::pending_jobs);
  per_queue("pending_gpus", "GPUs that waiting jobs ask for.", &v1::Queue::pending_gpus);
  per_queue("used_gpus", "GPUs that its jobs hold.",
            [](const v1::Queue& queue) { return queue.total().used_gpus(); });
  per_queue("guaranteed_gpus", "GPUs that it can always get back.",
            [](const v1::Queue& queue) { return queue.total().guaranteed_gpus(); });

  GaugeFamily& oldest = AddGauges(registry, "muster_queue_oldest_wait_seconds",
                                  "How long the first of its waiting jobs has waited.");
  for (const v1::Queue& queue : shares.queues()) {
    oldest.Add({{"queue", QueueLabel(queue.name(), cluster)}});
  }
  const scheduler::Queue& waiting = cluster.scheduler_state().queue;
  for (const auto& [owner, lines] : waiting.by_owner()) {
    prometheus::Gauge& longest = oldest.Add({{"queue", QueueLabel(owner.queue, cluster)}});
    for (const auto& [kind, line] : lines) {
      const absl::Time since = waiting.Find(line.begin()->second)->info.waiting_since;
      longest.Set(std::max(longest.Value(), absl::ToDoubleSeconds(cluster.now() - since)));
    }
  }

  const auto per_pool = [&](const std::string& name, const std::string& help, auto value) {
    GaugeFamily& family = AddGauges(registry, "muster_pool_" + name, help);
    for (const v1::Pool& pool : shares.pools()) {
      family.Add({{"pool", pool.name()}}).Set(static_cast<double>(std::invoke(value, pool)));
    }
  };
  per_pool("pending_jobs", "Waiting jobs that more of its nodes would start.",
           &v1::Pool::pending_jobs);
  per_pool("pending_gpus", "GPUs that those jobs ask for.", &v1::Pool::pending_gpus);
  per_pool("wanted_nodes", "The nodes that it should have in all.", &v1::Pool::wanted_nodes);
  per_pool("nodes", "Its connected nodes.", &v1::Pool::nodes);
  per_pool("max_nodes", "How far it can grow.", &v1::Pool::max_nodes);
}

}  // namespace

absl::StatusOr<std::string> Scrape(Engine& engine, FleetSummary& fleet, Monitor& monitor) {
  prometheus::Registry gauges;
  AddGauges(gauges, "muster_build_info", "Always 1; the label is the coordinator's release.")
      .Add({{"version", Version()}})
      .Set(1);
  ASSIGN_OR_RETURN(const auto summary, fleet.Get());
  MeasureFleet(*summary, gauges);
  RETURN_IF_ERROR(engine.Read([&](EngineState& state) {
    MeasureShares(state.cluster, gauges);
    return absl::OkStatus();
  }));
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(gauges.Collect()) +
         serializer.Serialize(monitor.registry().Collect());
}

}  // namespace muster
