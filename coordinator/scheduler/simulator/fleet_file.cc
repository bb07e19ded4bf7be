#include "coordinator/scheduler/simulator/fleet_file.h"

#include "absl/strings/str_cat.h"
#include "common/status/macros.h"
#include "coordinator/scheduler/placement/described_node.h"

namespace muster::simulator {
namespace {

using config::Field;

constexpr int kMaxNodes = 20'000;
constexpr int kMaxGpus = 200'000;

void AddNodes(const Field& entry, scheduler::Fleet& fleet, int64_t& gpus) {
  int64_t count = 1;
  scheduler::Node node = scheduler::ReadDescribedNode(
      entry, fleet, {.cpus = 1},
      {{"count", [&](const Field& f) { count = f.Integer(0, kMaxNodes); }}});
  gpus += count * std::ssize(node.gpus);
  if (std::ssize(fleet.nodes()) + count > kMaxNodes || gpus > kMaxGpus) {
    return entry.Fail(absl::StrCat("takes the fleet past the limit of ", kMaxNodes, " nodes or ",
                                   kMaxGpus, " GPUs"));
  }
  for (; count > 0; --count) {
    node.name = absl::StrCat("node-", fleet.nodes().size());
    fleet.Put(node);
  }
}

}  // namespace

absl::StatusOr<Cluster> ReadCluster(config::Document document) {
  Cluster cluster;
  int64_t gpus = 0;
  std::vector<config::Key> keys = scheduler::PolicyKeys(cluster.policy);
  keys.push_back({"nodes", [&](const Field& f) {
                    for (const Field& entry : f.Items()) AddNodes(entry, cluster.fleet, gpus);
                  }});
  document.root().ReadKeys(keys);
  cluster.fleet.SetTopologyLabels(cluster.policy.topology_labels);
  if (gpus == 0) {
    document.FailAt("nodes",
                    "has no GPU; list inventories under it, each with `devices` and a `count`");
  }
  RETURN_IF_ERROR(document.status());
  return cluster;
}

}  // namespace muster::simulator
