// Cluster: nodes that fall silent, come back, or stay away.
#include "common/rpc/time.h"
#include "coordinator/core/attempt.h"
#include "coordinator/core/cluster.h"
#include "coordinator/core/verdict.h"
#include "coordinator/scheduler/account.h"

namespace muster {
namespace {

// When most nodes are silent, each is given this many timeouts. A rack can really be gone.
constexpr int kTimeoutsInDoubt = 20;

}  // namespace

void Cluster::JudgeSilence(absl::Duration absent, absl::Time now) {
  int expected = 0;
  int silent = 0;
  std::vector<LiveNode*> overdue;
  for (const auto& [name, node] : nodes_not_lost_) {
    node->last_heard = std::min(node->last_heard + absent, now);
    if (now - node->last_heard > options_.node_timeout) overdue.push_back(node);
    if (node->leaving) continue;
    ++expected;
    // Heartbeats are out of step, so when the first is overdue the others are only late.
    silent += now - node->last_heard > options_.node_timeout / 2 ? 1 : 0;
  }
  // They come back one by one, and the last must not be lost for being a minority by then.
  if (silent >= 2 && 2 * silent > expected) verdicts_from_ = now + options_.node_timeout;
  for (LiveNode* late : overdue) {
    LiveNode& node = *late;
    const absl::Duration silence = now - node.last_heard;
    if (now >= verdicts_from_ || node.leaving ||
        silence > kTimeoutsInDoubt * options_.node_timeout) {
      DeclareLost(node, now);
    } else if (!std::exchange(node.is_in_doubt, true)) {
      CloseSession(node);
      RefreshFleet(node);
    }
  }
}

void Cluster::DeclareLost(LiveNode& node, absl::Time now) {
  node.record.set_lost(true);
  *node.record.mutable_lost_time() = ToProto(now);
  node.telemetry.clear();
  nodes_to_store_.insert(node.record.node().name());
  CloseSession(node);
  RefreshFleet(node);
  for (const auto& [job_id, node_index] : std::map(node.parts)) {
    LiveJob& job = jobs_.at(job_id);
    AttemptRecord& attempt = LastAttempt(job.record);
    attempt.mutable_parts(node_index)->set_lost(true);
    // It has the job's results, which are worth the save timeout.
    if (attempt.parts(node_index).phase() == v1::ATTEMPT_PHASE_ENDED &&
        attempt.stop() == v1::STOP_MODE_UNSPECIFIED) {
      jobs_to_store_.insert(job_id);
      continue;
    }
    // Peers that are late too are not told, so that the gang can go on if all come back.
    for (const v1::NodeShare& share : LastAttempt(job.record).placement().nodes()) {
      LiveNode& peer = nodes_.at(share.node());
      if (now - peer.last_heard > options_.node_timeout / 2) CloseSession(peer);
    }
    Abandon(job, node_index, "was lost", now);
  }
}

// An empty description stays behind, since jobs' earlier attempts still name the node.
void Cluster::Retire(const std::string& name, absl::Time now) {
  const auto found = nodes_.find(name);
  if (found == nodes_.end() || found->second.session != 0 || !found->second.parts.empty()) return;
  LiveNode& node = found->second;
  node.record.Clear();
  node.record.set_lost(true);
  node.record.set_replaceable(true);
  *node.record.mutable_lost_time() = ToProto(now);
  TakeDescription(node, name, v1::Node(), now);
  RefreshFleet(node);
}

std::vector<std::string> Cluster::ForgetLostNodes(absl::Duration patience,
                                                  absl::Duration short_patience, absl::Time now) {
  std::set<std::string> names;
  for (const auto& [name, node] : nodes_) {
    const absl::Duration away = now - FromProto(node.record.lost_time());
    if (node.record.lost() && away > (node.record.replaceable() ? short_patience : patience)) {
      names.insert(name);
    }
  }
  if (names.empty()) return {};
  // A job's last attempt may yet be adopted again.
  for (const auto& [id, job] : jobs_) {
    if (job.record.attempts().empty()) continue;
    for (const auto& share : LastAttempt(job.record).placement().nodes()) names.erase(share.node());
  }
  for (const std::string& name : names) {
    Retire(name, now);
    nodes_.erase(name);
    nodes_to_store_.erase(name);
    nodes_to_tell_.erase(name);
  }
  return {names.begin(), names.end()};
}

void Cluster::Abandon(LiveJob& job, int node_index, std::string_view why, absl::Time now) {
  AbandonPart(job.record, node_index, why, now);
  Reconcile(job, now);
}

bool Cluster::MayReadopt(const JobRecord& job, const LiveNode& returned) const {
  if (!CanBeReadopted(job)) return false;
  std::set<scheduler::ClassId> classes;
  int gpus = 0;
  for (const v1::NodeShare& share : LastAttempt(job).placement().nodes()) {
    const LiveNode& node = nodes_.at(share.node());
    // One that is back already has been told to kill its ranks.
    if (&node != &returned && node.session != 0) return false;
    if (fleet_.nodes()[node.id].tenants.HasOtherThan(job.owner(), /*counts_saving=*/true)) {
      return false;
    }
    const std::map<std::string, std::string> holders = DeviceHolders(node);
    for (int i = 0; i < std::ssize(node.idle.gpus); ++i) {
      const std::string& id = node.record.node().devices(i).id();
      if (std::ranges::count(share.device_ids(), id) == 0) continue;
      if (holders.contains(id)) return false;
      classes.insert(node.idle.gpus[i].device_class);
      ++gpus;
    }
  }
  // Other jobs may have taken its part of the queue's quota meanwhile.
  const std::string_view queue = QueueOf(job.spec());
  const scheduler::Account account(fleet_, options_.policy, queue, running_);
  const scheduler::Pool pool(classes.begin(), classes.end());
  const bool opts_out = job.spec().has_preemptible() && !job.spec().preemptible();
  return gpus == 0 || (account.Excess(job.owner(), pool, gpus, /*once_left=*/false) == 0 &&
                       (!opts_out || account.MayOptOut(pool, gpus)));
}

void Cluster::ReadoptAttempts(LiveNode& returned, const v1::SyncRequest& hello, absl::Time now) {
  for (const v1::AttemptReport& report : hello.attempts()) {
    const auto found = jobs_.find(JobOfAttempt(report.attempt_id()));
    if (found == jobs_.end() || found->second.record.attempts().empty()) continue;
    LiveJob& job = found->second;
    AttemptRecord& attempt = LastAttempt(job.record);
    const auto& shares = attempt.placement().nodes();
    const auto share =
        std::ranges::find(shares, returned.record.node().name(), &v1::NodeShare::node);
    if (attempt.id() != report.attempt_id() || share == shares.end()) {
      continue;
    }
    const int node_index = static_cast<int>(share - shares.begin());
    if (!attempt.parts(node_index).lost()) continue;
    if ((report.signalled() && !report.has_failure()) || !MayReadopt(job.record, returned)) {
      attempt.mutable_parts(node_index)->set_lost(false);  // Its ranks are about to be killed.
      jobs_to_store_.insert(job.record.id());
      continue;
    }
    Readopt(job.record);
    job.not_before.reset();
    for (const v1::NodeShare& other : shares) {
      LiveNode& node = nodes_.at(other.node());
      node.record.set_lost(false);
      node.last_heard = now;
      nodes_to_store_.insert(other.node());
    }
    Reconcile(job, now);
    TakeAttemptReport(job, node_index, report, now);
  }
}

}  // namespace muster
