#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/core/effects.h"
#include "coordinator/core/nodes/live_node.h"
#include "coordinator/core/options.h"

namespace muster {

// Every known node, with its agent's session, and the scheduler's picture of them. Whoever changes
// a LiveNode directly calls Refresh afterwards. Not thread-safe.
class NodeTable {
 public:
  // `changes` must outlive this object.
  NodeTable(const ClusterOptions& options, Changes& changes);

  void Restore(NodeRecord record, absl::Time now);
  void SetTopologyLabels(const std::vector<std::string>& labels) {
    fleet_.SetTopologyLabels(labels);
  }

  // For a first message that has passed CheckHello. Replaces any earlier session.
  LiveNode& OpenSession(const std::string& name, SessionId session, const v1::SyncRequest& hello);
  void CloseSession(LiveNode& node);
  // Ignored unless `session` is the node's current one.
  void Disconnect(const std::string& name, SessionId session, absl::Time now);
  // Takes a valid description. Returns whether its devices are others, or in another order.
  bool Redescribe(LiveNode& node, const std::string& name, const v1::Node& description);
  void TakeHeartbeat(LiveNode& node, const v1::SyncRequest& report, absl::Time now);
  void SetPaths(LiveNode& node, std::map<std::string, bool> paths);
  // Whether the node may be given a user's files before it has that user's job.
  bool MayCacheFor(const LiveNode& node, std::string_view user) const;
  void SetPrefetchTrees(LiveNode& node, std::set<std::string> trees);
  // For a job that runs or has just stopped running. `held` is as in LiveNode::Part.
  void UpdateParts(const JobRecord& job, const std::shared_ptr<const scheduler::Shape>& held);
  // NODE_NOT_FOUND or DEVICE_NOT_FOUND.
  absl::StatusOr<v1::Node> Drain(const v1::DrainNodeRequest& request, absl::Time now);

  void MarkLost(LiveNode& node, absl::Time now);
  // Gives a lost node another timeout in which to connect.
  void ExpectBack(LiveNode& node, absl::Time now);
  // Forgets the hardware of a node that is not connected and has no job, until it joins again.
  void Retire(const std::string& name, absl::Time now);
  // Those that have been lost for `patience`, or, if they are replaceable, for `short_patience`.
  std::set<std::string> LostFor(absl::Duration patience, absl::Duration short_patience,
                                absl::Time now) const;
  void Forget(const std::string& name, absl::Time now);

  // Brings the scheduler's picture and the indexes in line with the node.
  void Refresh(LiveNode& node);
  // These have the next Settle store the node's record, or send its agent a message.
  void Store(const LiveNode& node) { changes_.nodes_to_store.insert(node.name()); }
  void Tell(const std::string& name) { changes_.nodes_to_tell.insert(name); }
  void TellAll();

  // Null if there is none.
  LiveNode* Find(std::string_view name);
  const LiveNode* Find(std::string_view name) const;
  LiveNode& At(const std::string& name) { return nodes_.at(name); }
  const LiveNode& At(const std::string& name) const { return nodes_.at(name); }
  std::map<std::string, LiveNode, std::less<>>& all() { return nodes_; }
  // Indexes, so that a tick costs nothing for the nodes that are gone.
  const std::map<std::string, LiveNode*>& not_lost() const { return not_lost_; }
  const std::set<std::string>& quarantined() const { return quarantined_; }
  const scheduler::Fleet& fleet() const { return fleet_; }

  // Up to `limit` nodes that `wanted` accepts, with names after `after`.
  std::vector<v1::Node> List(std::string_view after, size_t limit,
                             const std::function<bool(const v1::Node&)>& wanted = nullptr) const;
  // The node's part in a running attempt; else null.
  const LiveNode::Part* FindPart(std::string_view name, std::string_view attempt_id) const;

 private:
  void TakeCachedTrees(LiveNode& node, const v1::CachedTrees& cached);
  void IndexTrees(const LiveNode& node);

  Changes& changes_;
  std::map<std::string, LiveNode, std::less<>> nodes_;
  std::map<std::string, LiveNode*> not_lost_;
  std::set<std::string> quarantined_;
  scheduler::Fleet fleet_;
};

}  // namespace muster
