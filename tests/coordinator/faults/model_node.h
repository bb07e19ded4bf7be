// A node as the coordinator meets it, and the truth about its ranks, which the coordinator lacks.
#pragma once

#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "muster/v1/agent_service.pb.h"

namespace muster::faults {

// The ranks of one attempt, on all of its nodes. They step together or not at all.
struct Gang {
  int nodes = 0;
  int step = 0;
  int first_step = 0;
  int saved_step = 0;  // Of the shards that its ranks last wrote.
  int last_step = 0;
  std::set<int> prepared;
  std::set<int> running;
  std::set<int> finished;
  bool is_broken = false;  // Some of its ranks ended before the last step.
  bool has_crashed = false;

  bool reports_steps() const { return last_step % 3 > 0; }
};

// Where a node's part of a snapshot came from.
struct Origin {
  std::string attempt_id;
  int node_index = 0;
  int step = 0;
  bool is_torn = false;
};

struct Truth {
  explicit Truth(int seed) : random(seed) {}

  int Below(size_t limit) { return static_cast<int>(random() % limit); }
  bool OneIn(int count) { return Below(count) == 0; }
  void Require(bool holds, std::string_view rule) {
    if (!holds && violation.empty()) violation = rule;
  }

  std::string Upload(const Origin& origin) {
    origins.push_back(origin);
    return absl::StrFormat("%064x", origins.size() - 1);
  }
  const Origin& OriginOf(const std::string& tree) const {
    return origins.at(std::stoul(tree, nullptr, 16));
  }

  int StepOf(const v1::SavedCheckpoints& saved) const {
    return saved.folder_trees().empty() ? 0 : OriginOf(saved.folder_trees(0)).step;
  }

  std::mt19937 random;
  bool is_calm = false;
  std::map<std::string, int> steps;   // Of each job.
  std::map<std::string, Gang> gangs;  // By attempt id.
  std::vector<Origin> origins;
  std::string violation;  // The first.
};

class ModelNode {
 public:
  struct Part {
    v1::Assignment assignment;
    v1::AttemptReport report;
    int called_step = 0;
    std::optional<v1::Announcement> call;  // Until it is taken up.
    int frozen_step = 0;
    bool has_run = false;
    bool is_unflushed = false;

    bool has_ranks() const { return report.phase() == v1::ATTEMPT_PHASE_RUNNING; }
  };

  ModelNode(v1::Node description, Truth& truth)
      : description_(std::move(description)), truth_(truth) {}

  const v1::Node& description() const { return description_; }
  const std::map<std::string, Part>& parts() const { return parts_; }
  const std::set<std::string>& hints() const { return hints_; }
  int prefetches() const { return prefetches_; }

  v1::SyncRequest Report() const {
    v1::SyncRequest request;
    for (const auto& [id, part] : parts_) {
      v1::AttemptReport& report = *request.add_attempts() = part.report;
      if (part.call) *report.add_checkpoints()->mutable_announcement() = *part.call;
    }
    for (const std::string& tree : cached_) {
      (*request.mutable_cached()->mutable_size_bytes())[tree] = int64_t{1} << 30;
    }
    return request;
  }

  void Hear(const v1::SyncResponse& message) {
    hints_ = {message.prefetch_trees().begin(), message.prefetch_trees().end()};
    const auto& told = message.assignments();
    for (auto part = parts_.begin(); part != parts_.end();) {
      if (std::ranges::count(told, part->first, &v1::Assignment::attempt_id) > 0) {
        ++part;
        continue;
      }
      End(part->second);
      part = parts_.erase(part);
    }
    for (const v1::Assignment& assignment : told) {
      Part& part = parts_[assignment.attempt_id()];
      part.assignment = assignment;
      part.report.set_attempt_id(assignment.attempt_id());
      if (part.call && part.call->sequence() <= assignment.announcements_seen()) part.call.reset();
    }
  }

  void Reboot() {
    for (auto& [id, part] : parts_) {
      if (part.has_ranks()) Fail(part, /*interrupted=*/true);
      if (part.report.phase() == v1::ATTEMPT_PHASE_ENDED) part.is_unflushed = part.has_run;
      part.report.clear_checkpoints();
    }
  }

  // Ranks go on without their agent, but nothing else does.
  void Work(bool has_agent) {
    if (has_agent && !hints_.empty() && truth_.OneIn(2)) {
      prefetches_ += cached_.insert(*hints_.begin()).second ? 1 : 0;
    }
    for (auto& [id, part] : parts_) {
      if (truth_.OneIn(5)) continue;
      if (has_agent) ServeSnapshot(part);
      if (part.has_ranks()) {
        Run(part, has_agent);
      } else if (has_agent && part.report.phase() < v1::ATTEMPT_PHASE_RUNNING) {
        Prepare(part);
      } else if (has_agent && part.report.phase() == v1::ATTEMPT_PHASE_ENDED && !part.call) {
        part.report.set_phase(v1::ATTEMPT_PHASE_SAVED);
        part.report.set_is_unflushed(part.is_unflushed);
        if (part.has_run) part.report.set_folder_tree(Upload(part, GangOf(part).saved_step));
      }
    }
  }

 private:
  Gang& GangOf(const Part& part) { return truth_.gangs[part.assignment.attempt_id()]; }

  void Prepare(Part& part) {
    const v1::Assignment& told = part.assignment;
    Gang& gang = GangOf(part);
    if (told.stop() != v1::STOP_MODE_UNSPECIFIED) {
      part.report.set_signalled(true);
      return End(part);
    }
    if (gang.nodes == 0) {
      const int step = truth_.StepOf(told.resume());
      gang = {.nodes = told.node_count(),
              .step = step,
              .first_step = step,
              .saved_step = step,
              .last_step = truth_.steps.at(told.job_id())};
    }
    cached_.insert(told.spec().workdir().tree());
    gang.prepared.insert(told.node_index());
    part.called_step = gang.step;
    part.report.set_phase(v1::ATTEMPT_PHASE_PREPARED);
    part.report.set_master_port(20000);
    if (!told.start()) return;
    truth_.Require(std::ssize(gang.prepared) == gang.nodes, "ranks start only if all can");
    truth_.Require(!gang.finished.contains(told.node_index()), "ranks run once in an attempt");
    for (const auto& [id, other] : parts_) {
      const auto& held = other.assignment.share().device_ids();
      truth_.Require(!other.has_ranks() ||
                         std::ranges::find_first_of(held, told.share().device_ids()) == held.end(),
                     "no rank starts on a GPU that has one");
    }
    gang.running.insert(told.node_index());
    part.has_run = true;
    part.report.set_phase(v1::ATTEMPT_PHASE_RUNNING);
  }

  void Run(Part& part, bool has_agent) {
    const v1::Assignment& told = part.assignment;
    Gang& gang = GangOf(part);
    const bool is_first = told.node_index() == 0;
    if (gang.reports_steps()) part.report.mutable_progress()->set_step(gang.step);
    if (gang.step >= gang.last_step) {
      gang.finished.insert(told.node_index());
      End(part);
    } else if (has_agent && told.stop() != v1::STOP_MODE_UNSPECIFIED) {
      if (is_first && told.stop() == v1::STOP_MODE_TERMINATE && !gang.is_broken) Save(part);
      part.report.set_signalled(true);
      End(part);
    } else if (gang.is_broken) {
      part.report.set_has_lost_peer(true);
      Fail(part, /*interrupted=*/false);
    } else if (!truth_.is_calm && truth_.OneIn(60)) {
      gang.has_crashed = true;
      part.report.set_overflow(told.precision() == "fp16" && truth_.OneIn(3));
      Fail(part, /*interrupted=*/false);
    } else if (is_first && std::ssize(gang.running) == gang.nodes) {
      ++gang.step;
      if (gang.step % 6 == 0 || gang.step == gang.last_step) Save(part);
    }
  }

  std::string Upload(const Part& part, int step) {
    return truth_.Upload(
        {part.assignment.attempt_id(), part.assignment.node_index(), step, part.is_unflushed});
  }

  // Every rank writes its shard. Half of the jobs announce that, and the others are only watched.
  void Save(Part& part) {
    Gang& gang = GangOf(part);
    gang.saved_step = gang.step;
    if (std::exchange(part.called_step, gang.step) == gang.step) return;
    part.call.emplace().set_sequence(gang.step);
    if (gang.last_step % 2 == 0) return;
    part.call->set_path(std::to_string(gang.step));
    part.call->set_location("checkpoints/" + part.call->path());
  }

  // One stage of it: the freeze, or the upload.
  void ServeSnapshot(Part& part) {
    if (part.assignment.wanted_checkpoints().empty()) return;
    const v1::Announcement& wanted = part.assignment.wanted_checkpoints(0);
    auto& served = *part.report.mutable_checkpoints();
    const int step = GangOf(part).saved_step;
    if (served.empty() || served[0].announcement().sequence() != wanted.sequence()) {
      served.Clear();
      *served.Add()->mutable_announcement() = wanted;
      served[0].set_is_frozen(part.has_run);
      part.frozen_step = wanted.is_frozen() ? -1 : step;
    }
    v1::CheckpointPart& own = served[0];
    if (!own.tree().empty()) return;
    const bool is_stale = !wanted.path().empty() && std::stoi(wanted.path()) != step;
    if (!part.has_run || part.is_unflushed || is_stale || part.frozen_step != step) {
      own.set_error("its files have moved on");
    } else if (wanted.is_frozen() || part.assignment.node_count() == 1) {
      own.set_tree(Upload(part, step));
      own.set_has_save(true);
    }
  }

  void Fail(Part& part, bool interrupted) {
    part.report.mutable_failure()->set_exit_code(1);
    part.report.mutable_failure()->set_interrupted(interrupted);
    End(part);
  }

  void End(Part& part) {
    if (part.report.phase() >= v1::ATTEMPT_PHASE_ENDED) return;
    Gang& gang = GangOf(part);
    gang.running.erase(part.assignment.node_index());
    gang.is_broken |= part.has_ranks() && gang.step < gang.last_step;
    part.report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  }

  v1::Node description_;
  Truth& truth_;
  std::map<std::string, Part> parts_;  // By attempt id. They are on the node's disk.
  std::set<std::string> cached_;
  std::set<std::string> hints_;
  int prefetches_ = 0;
};

}  // namespace muster::faults
