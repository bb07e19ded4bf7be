// The coordinator's real core between model nodes, over a network that drops, delays and repeats,
// with crashes, freezes and partitions. A seed decides everything.
#include <gmock/gmock.h>

#include <deque>
#include <iostream>
#include <list>

#include "common/files/digest.h"
#include "common/rpc/time.h"
#include "tests/coordinator/faults/judged_store.h"
#include "tests/coordinator/nodes.h"

namespace muster::faults {
namespace {

constexpr int kSeeds = 2000;
constexpr int kWildSteps = 90;
constexpr int kMostCalmSteps = 3000;
constexpr absl::Duration kNodeTimeout = absl::Seconds(3);

// A fence that is taken away, to show that the simulation would notice.
enum class Sabotage { kNone, kAttemptIds, kSessions };

using Tally = std::map<std::string, int>;

class World {
 public:
  World(int seed, Sabotage sabotage) : truth_(seed), store_(truth_), sabotage_(sabotage) {
    options_.node_timeout = kNodeTimeout;
    options_.policy.min_run = absl::Seconds(2);
    options_.policy.turn = absl::Seconds(4);
    options_.policy.queues["small"].total = {.guaranteed = 2, .max = kQueueMaximum};
    for (int i = 0, count = 2 + truth_.Below(4); i < count; ++i) {
      const std::vector gpus(2, i == 0 || truth_.OneIn(2) ? kA100 : kT4);
      machines_.push_back({ModelNode(MakeNode(absl::StrCat("n", i), gpus), truth_)});
    }
    StartCoordinator();
  }

  // Returns the first rule that was broken, if any.
  std::string Run(Tally& tally) {
    for (int step = 0; step < kWildSteps && truth_.violation.empty(); ++step) {
      CauseFault();
      Step();
    }
    truth_.is_calm = true;
    for (int step = 0; !IsOver() && truth_.violation.empty(); ++step) {
      truth_.Require(step < kMostCalmSteps, "every job ends once the faults do");
      Step();
    }
    for (const auto& [id, job] : store_.jobs()) {
      for (const AttemptRecord& attempt : job.attempts())
        ++tally[std::string(Name(OutcomeOf(attempt)))];
    }
    tally["readopted"] += readoptions_;
    tally["found dead"] += early_losses_;
    for (const Machine& machine : machines_) tally["prefetched"] += machine.node.prefetches();
    return truth_.violation;
  }

  void TraceTo(std::ostream& trace) { trace_ = &trace; }

 private:
  struct Machine {
    ModelNode node;
    uint64_t incarnation = 1;
    SessionId session = 0;
    absl::Time agent_away_until;
    absl::Time cut_off_until;
    absl::Duration silence;  // Since its last report came, while the coordinator ran.
    bool is_overdue = false;
    // Once the coordinator has seen its connection close with no notice: how far its gangs were.
    std::optional<std::map<std::string, int>> steps_at_closing;
  };

  // It keeps its order, but each end learns by itself that the other has gone.
  struct Stream {
    Machine* machine;
    SessionId session;
    std::deque<v1::SyncRequest> up;
    std::deque<v1::SyncResponse> down;
    bool is_accepted = false;
    bool is_closed = false;  // By the coordinator, or with it.
    absl::Time delayed_until;
    bool has_notice = false;  // Its agent has said that it restarts.
  };

  void Trace(std::string_view who, std::string_view verb, const google::protobuf::Message& what) {
    if (trace_ == nullptr) return;
    *trace_ << now_ - absl::UnixEpoch() << " " << who << verb << what.ShortDebugString() << "\n";
  }

  absl::Time Soon(int most_steps) {
    return now_ + Cluster::kTickInterval * (1 + truth_.Below(most_steps));
  }

  void CauseFault() {
    Machine& machine = machines_[truth_.Below(machines_.size())];
    const int dice = truth_.Below(100);
    if (dice < 4) {
      machine.cut_off_until = Soon(20);
    } else if (dice < 5) {
      for (Machine& each : machines_) each.cut_off_until = Soon(20) + kNodeTimeout;
    } else if (dice < 9) {
      if (dice < 7) machine.node.Reboot();
      if (dice == 8) GiveNotice(machine);
      ++machine.incarnation;
      machine.session = 0;
      machine.agent_away_until = Soon(12);
    } else if (dice < 13) {
      machine.session = 0;
    } else if (dice < 19 && !streams_.empty()) {
      std::next(streams_.begin(), truth_.Below(streams_.size()))->delayed_until = Soon(12);
    } else if (dice < 21) {
      coordinator_away_until_ = Soon(20);
      if (dice < 20) Crash();
    }
  }

  void GiveNotice(const Machine& machine) {
    const auto stream = std::ranges::find(streams_, machine.session, &Stream::session);
    if (stream == streams_.end()) return;
    stream->up.emplace_back(machine.node.Report()).set_is_restarting(true);
    stream->has_notice = true;
  }

  void Crash() {
    for (Machine& machine : machines_) machine.steps_at_closing.reset();
    cluster_.reset();
    for (Stream& stream : streams_) stream.is_closed = true;
  }

  void StartCoordinator() { cluster_.emplace(options_, store_.BeginEpoch(), now_); }

  void Step() {
    now_ += Cluster::kTickInterval;
    for (Machine& machine : machines_) RunMachine(machine);
    const bool is_away = now_ < coordinator_away_until_;
    // It cannot tell the first step of its absence from a late tick.
    if (std::exchange(was_away_, is_away) && is_away) return;
    for (Machine& machine : machines_) machine.silence += Cluster::kTickInterval;
    if (is_away) return;
    if (!cluster_) StartCoordinator();
    // In either order, since a coordinator that wakes up may look at its clock first.
    const bool ticks_first = truth_.OneIn(2);
    if (ticks_first) Tick();
    for (Stream& stream : streams_) CarryUp(stream);
    if (!ticks_first) Tick();
    const std::string submitted = truth_.is_calm ? "" : ActAsUser();
    const Effects effects = cluster_->Settle(now_);
    if (!truth_.is_calm && truth_.OneIn(150)) return Crash();
    Commit(effects);
    if (!truth_.is_calm && truth_.OneIn(150)) return Crash();
    if (!submitted.empty()) acknowledged_.push_back(submitted);
    Send(effects);
    for (const Machine& machine : machines_) store_.JudgeRanks(machine.node, *cluster_);
  }

  void Tick() {
    for (Machine& machine : machines_) machine.is_overdue = machine.silence > kNodeTimeout;
    cluster_->Tick(now_);
  }

  bool Flows(const Stream& stream) const {
    return now_ >= stream.delayed_until && now_ >= stream.machine->cut_off_until;
  }

  void RunMachine(Machine& machine) {
    const bool has_agent = now_ >= machine.agent_away_until;
    const auto stream = std::ranges::find(streams_, machine.session, &Stream::session);
    if (stream != streams_.end() && Flows(*stream)) {
      for (; !stream->down.empty(); stream->down.pop_front()) {
        if (stream->down.size() > 1 && truth_.OneIn(4)) continue;
        Trace(machine.node.description().name(), " hears ", stream->down.front());
        for (int i = truth_.OneIn(8) ? 2 : 1; i > 0; --i) machine.node.Hear(stream->down.front());
      }
      if (stream->is_closed) machine.session = 0;
    }
    machine.node.Work(has_agent);
    if (!has_agent) return;
    v1::SyncRequest report = machine.node.Report();
    if (machine.session != 0 && stream != streams_.end()) {
      if (truth_.is_calm || !truth_.OneIn(10)) stream->up.push_back(std::move(report));
    } else if (cluster_ && now_ >= machine.cut_off_until) {
      *report.mutable_node() = machine.node.description();
      report.set_incarnation(machine.incarnation);
      streams_.push_back({&machine, machine.session = ++last_session_, {std::move(report)}});
    }
  }

  void CarryUp(Stream& stream) {
    if (!Flows(stream)) return;
    Machine& machine = *stream.machine;
    const std::string& name = machine.node.description().name();
    const SessionId session =
        sabotage_ == Sabotage::kSessions && stream.is_accepted ? accepted_[name] : stream.session;
    for (; !stream.up.empty(); stream.up.pop_front()) {
      v1::SyncRequest& report = stream.up.front();
      if (sabotage_ == Sabotage::kAttemptIds) Relabel(report);
      Trace(name, absl::StrCat(" on stream ", session, " says "), report);
      if (stream.is_accepted) {
        for (int i = truth_.OneIn(8) ? 2 : 1; i > 0; --i) {
          cluster_->Report(name, session, report, now_);
        }
      } else if (!stream.is_closed) {
        stream.is_accepted = cluster_->Connect(name, session, report, now_).ok();
        stream.is_closed = !stream.is_accepted;
        if (stream.is_accepted) accepted_[name] = session;
        if (stream.is_accepted) machine.steps_at_closing.reset();
      }
      if (accepted_[name] == session && !stream.is_closed &&
          cluster_->nodes().At(name).is_connected()) {
        machine.silence = absl::ZeroDuration();
      }
    }
    if (machine.session == stream.session || truth_.OneIn(2)) return;
    if (!stream.is_closed && !stream.has_notice && accepted_[name] == stream.session) {
      machine.steps_at_closing.emplace();
      for (const auto& [id, gang] : truth_.gangs) (*machine.steps_at_closing)[id] = gang.step;
    }
    cluster_->nodes().Disconnect(name, stream.session, now_);
    stream.is_closed = true;
  }

  // As if the core knew an attempt by its job alone.
  void Relabel(v1::SyncRequest& request) const {
    for (v1::AttemptReport& report : *request.mutable_attempts()) {
      const JobRecord* job = cluster_->FindJob(JobOfAttempt(report.attempt_id()));
      if (job != nullptr) report.set_attempt_id(LastAttempt(*job).id());
    }
  }

  // Returns the id of the job that was submitted, if any.
  std::string ActAsUser() {
    if (truth_.OneIn(60)) {
      const v1::StopMode mode = truth_.OneIn(2) ? v1::STOP_MODE_TERMINATE : v1::STOP_MODE_KILL;
      cluster_->Stop(absl::StrCat("j-", truth_.Below(8)), mode, now_);
    }
    if (!truth_.OneIn(12)) return "";
    const std::vector<std::string> lists[] = {{"bf16"}, {"bf16", "fp16"}, {"fp16", "fp32"}};
    const int list = truth_.Below(3);
    JobRecord job;
    job.set_id(absl::StrCat("j-", truth_.steps.size()));
    job.set_owner(absl::StrCat("user", truth_.Below(2)));
    v1::JobSpec& spec = *job.mutable_spec() =
        MakeSpec(1 << truth_.Below(list == 0 ? 2 : 3), lists[list]);
    spec.set_restarts(truth_.Below(3));
    spec.set_priority(truth_.Below(2));
    spec.set_repick(truth_.OneIn(2) ? "when_better" : "on_restart");
    if (truth_.OneIn(2)) spec.set_queue("small");
    if (truth_.OneIn(8)) *spec.mutable_time_limit() = ToProto(absl::Seconds(6));
    if (spec.resources().gpus() > 1 && truth_.OneIn(3)) spec.mutable_resources()->set_min_gpus(1);
    if (list > 0 && spec.resources().gpus() == 2 && spec.resources().min_gpus() == 0) {
      spec.mutable_resources()->set_nodes(2);
    }
    spec.mutable_workdir()->set_tree(DigestOf(absl::StrCat(truth_.Below(6))));
    truth_.steps[job.id()] = 2 + truth_.Below(20);
    cluster_->Submit(job, now_);
    return job.id();
  }

  void Commit(const Effects& effects) {
    for (const NodeRecord& record : effects.nodes_to_store) {
      const Machine& machine = machines_[record.node().name().back() - '0'];
      const bool was_lost = std::exchange(is_lost_[record.node().name()], record.lost());
      truth_.Require(was_lost || !record.lost() || machine.is_overdue,
                     "a node is lost only after its timeout");
    }
    for (const JobRecord& job : effects.jobs_to_store) {
      Trace("the store", " takes ", job);
      const auto stored = store_.jobs().find(job.id());
      if (stored != store_.jobs().end() && !IsRunning(stored->second) && IsRunning(job) &&
          stored->second.attempts_size() == job.attempts_size()) {
        ++readoptions_;
      }
      if (stored != store_.jobs().end() && IsRunning(stored->second)) {
        const AttemptRecord& before = LastAttempt(stored->second);
        JudgeEarlyLosses(before, job.attempts(stored->second.attempts_size() - 1));
      }
    }
    store_.Commit(effects);
  }

  // Of the nodes that an attempt gives up before their timeouts.
  void JudgeEarlyLosses(const AttemptRecord& before, const AttemptRecord& after) {
    for (int i = 0; i < after.parts_size(); ++i) {
      const Machine& machine = machines_[NodeOf(after, i).back() - '0'];
      if (before.parts(i).abandoned() || !after.parts(i).abandoned() || machine.is_overdue)
        continue;
      // It may have come back within the step.
      if (machine.silence == absl::ZeroDuration()) continue;
      ++early_losses_;
      const Gang& gang = truth_.gangs.at(after.id());
      truth_.Require(gang.is_broken, "a gang that could go on keeps its nodes for their timeout");
      truth_.Require(after.parts_size() > 2 || !gang.running.contains(i),
                     "a node whose ranks run is not dead");
      truth_.Require(machine.steps_at_closing.has_value(),
                     "a node that is silent, or said that it restarts, gets its timeout");
      if (!machine.steps_at_closing || !gang.reports_steps()) continue;
      truth_.Require(gang.step <= machine.steps_at_closing->at(after.id()) + 3,
                     "a node whose ranks outlived its agent gets its timeout");
    }
  }

  void Send(const Effects& effects) {
    for (Stream& stream : streams_) {
      for (const auto& [session, message] : effects.messages) {
        if (session == stream.session) stream.down.push_back(message);
      }
      stream.is_closed |= std::ranges::count(effects.sessions_to_close, stream.session) > 0;
    }
    streams_.remove_if([](const Stream& stream) {
      return stream.is_closed && stream.up.empty() && stream.machine->session != stream.session;
    });
  }

  bool IsOver() {
    for (const std::string& id : acknowledged_) {
      truth_.Require(store_.jobs().contains(id), "no acknowledged job is lost");
    }
    return std::ranges::all_of(store_.jobs(), [](auto& job) { return IsFinal(job.second); }) &&
           std::ranges::all_of(machines_, [](const Machine& each) {
             return each.node.parts().empty() && each.node.hints().empty();
           });
  }

  Truth truth_;
  JudgedStore store_;
  const Sabotage sabotage_;
  ClusterOptions options_;
  absl::Time now_ = absl::FromUnixSeconds(1000);
  absl::Time coordinator_away_until_;
  bool was_away_ = false;
  std::optional<Cluster> cluster_;
  std::deque<Machine> machines_;
  std::list<Stream> streams_;
  SessionId last_session_ = 0;
  std::map<std::string, SessionId> accepted_;
  std::map<std::string, bool> is_lost_;
  std::vector<std::string> acknowledged_;
  int readoptions_ = 0;
  int early_losses_ = 0;
  std::ostream* trace_ = nullptr;
};

// --gtest_random_seed=N takes other seeds, and MUSTER_TEST_SEED one, with a trace.
TEST(Faults, BreakNoRule) {
  Tally tally;
  if (const char* seed = std::getenv("MUSTER_TEST_SEED")) {
    World world(std::stoi(seed), Sabotage::kNone);
    world.TraceTo(std::cout);
    ASSERT_EQ(world.Run(tally), "");
    return;
  }
  const int first = GTEST_FLAG_GET(random_seed) * kSeeds;
  for (int seed = first; seed < first + kSeeds; ++seed) {
    ASSERT_EQ(World(seed, Sabotage::kNone).Run(tally), "") << "with MUSTER_TEST_SEED=" << seed;
  }
  // Or the histories are too calm to prove anything.
  for (const char* event : {"succeeded", "failed", "stopped", "interrupted", "preempted", "moved",
                            "overflowed", "readopted", "found dead", "prefetched"}) {
    EXPECT_GT(tally[event], kSeeds / 50) << event;
  }
}

TEST(Faults, AreNoticedWithoutAFence) {
  for (const Sabotage sabotage : {Sabotage::kAttemptIds, Sabotage::kSessions}) {
    Tally tally;
    int seed = 0;
    while (seed < kSeeds && World(seed, sabotage).Run(tally).empty()) ++seed;
    EXPECT_LT(seed, kSeeds) << "sabotage " << static_cast<int>(sabotage);
  }
}

}  // namespace
}  // namespace muster::faults
