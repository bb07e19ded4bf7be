// The simulator's fleet file, whose inventories and sharing rules a live cluster reads too.
#include "coordinator/scheduler/simulator/fleet_file.h"
#include "coordinator/scheduler/simulator/machine_list.h"
#include "tests/fuzz/fuzz.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  const absl::Status listed = simulator::ParseMachineList(input, "machines.csv").status();
  Expect(listed.ok() || absl::IsInvalidArgument(listed));
  absl::StatusOr<config::Document> document = config::Document::Parse(input, "fleet.yaml");
  if (!document.ok()) return Expect(absl::IsInvalidArgument(document.status()));
  const absl::StatusOr<simulator::Cluster> cluster = simulator::ReadCluster(*std::move(document));
  Expect(cluster.ok() ? !cluster->fleet.nodes().empty()
                      : absl::IsInvalidArgument(cluster.status()));
}

}  // namespace muster::fuzz
