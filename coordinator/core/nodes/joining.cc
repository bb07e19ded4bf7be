#include "coordinator/core/nodes/joining.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "common/devices/device.h"
#include "common/os/network.h"
#include "common/requirements/version.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/version.h"
#include "coordinator/core/jobs/attempt.h"

namespace muster {
namespace {

absl::Status CheckSimulated(bool simulated, const ClusterOptions& options) {
  if (!simulated || options.allow_simulated) return absl::OkStatus();
  return ApiError(v1::ERROR_REASON_SIMULATED_NODE_REFUSED,
                  "the coordinator takes no simulated nodes; start it with --allow-simulated, or "
                  "start this agent without --inventory");
}

// A release is a minor version. The field is optional, and a node without it is taken on trust.
absl::Status CheckRelease(const std::string& agent_version) {
  if (agent_version.empty()) return absl::OkStatus();
  const auto own = requirements::Version::Parse(muster::Version());
  const auto agents = requirements::Version::Parse(agent_version);
  if (own && agents && own->Part(0) == agents->Part(0) &&
      std::abs(own->Part(1) - agents->Part(1)) <= 1) {
    return absl::OkStatus();
  }
  return ApiError(v1::ERROR_REASON_VERSION_SKEW,
                  absl::StrCat("this agent is Muster ", Printable(agent_version.substr(0, 64)),
                               " and the coordinator ", muster::Version(),
                               ", which are more than one release apart; upgrade the ",
                               agents > own ? "coordinator" : "agent"));
}

absl::Status NameTaken(const std::string& name,
                       std::string_view advice = "; give this one another --name") {
  return ApiError(v1::ERROR_REASON_NODE_NAME_TAKEN,
                  absl::StrCat("another agent holds the node name ", Quoted(name), advice));
}

}  // namespace

absl::Status CheckJoin(const v1::JoinRequest& request, const LiveNode* known, bool is_held,
                       const ClusterOptions& options) {
  RETURN_IF_ERROR(CheckSimulated(request.simulated(), options));
  if (known == nullptr) return absl::OkStatus();
  const std::string& name = request.name();
  if (known->is_connected()) return NameTaken(name);
  if (!request.origin().empty() && request.origin() == known->record.origin()) {
    return absl::OkStatus();
  }
  // An outdated agent could not say that it is replaceable, and an upgrade replaces its pod.
  if (!is_held || known->record.replaceable() || known->is_outdated()) {
    return known->parts.empty() ? absl::OkStatus() : NameTaken(name);
  }
  return NameTaken(name, absl::StrCat(", and is not connected; give this one another --name, or "
                                      "have an admin free the name with `muster user rm --node ",
                                      name, "`"));
}

absl::Status CheckHello(const v1::SyncRequest& hello, const std::string& name,
                        const LiveNode* known, const ClusterOptions& options) {
  RETURN_IF_ERROR(CheckRelease(hello.node().agent_version()));
  RETURN_IF_ERROR(CheckDescription(hello.node(), options));
  if (known == nullptr) return absl::OkStatus();
  if (known->incarnation != hello.incarnation()) {
    return known->is_connected() ? NameTaken(name) : absl::OkStatus();
  }
  // An agent forgets nothing while it runs, so such a hello was held up on a stream that it left.
  for (const auto& [job_id, part] : known->parts) {
    const AttemptRecord& attempt = LastAttempt(*part.job);
    if (attempt.parts(part.node_index).phase() >= v1::ATTEMPT_PHASE_RUNNING &&
        FindReport(hello, attempt) == nullptr) {
      return absl::UnavailableError(
          "the stream's first message is older than the node's last report");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckDescription(const v1::Node& node, const ClusterOptions& options) {
  std::set<std::string_view> ids;
  const bool devices_are_valid = std::ranges::all_of(node.devices(), [&](const v1::Device& device) {
    return ParseVendor(device.vendor()) && !device.id().empty() && ids.insert(device.id()).second;
  });
  if (devices_are_valid && std::ranges::is_partitioned(node.devices(), IsGpu) && node.cpus() > 0 &&
      IsIpAddress(node.address()) && std::cmp_less_equal(node.ByteSizeLong(), kMiB)) {
    return CheckSimulated(node.simulated(), options);
  }
  return InvalidRequest(
      "a node needs cores, an IP address, and devices with known vendors and distinct "
      "ids, GPUs first, in at most 1 MiB");
}

}  // namespace muster
