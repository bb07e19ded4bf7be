#include "coordinator/monitoring/monitor.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "coordinator/core/jobs/accounting.h"
#include "coordinator/core/jobs/diagnosis.h"
#include "coordinator/monitoring/webhook.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"

namespace muster {
namespace {

using CounterFamily = prometheus::Family<prometheus::Counter>;

const std::vector<std::string> kPrecisionLabels = {"bf16", "fp16", "fp32"};
// Outcomes that are no failure of the job's, and then the kinds of root cause.
const std::vector<std::string> kRestartCauses = {
    "interrupted", "preempted", "moved",          "overflowed",  "requeued",
    "exception",   "exit",      "signal",         "host_memory", "gpu_memory",
    "nccl",        "peer_lost", "missing_kernel", "hang",        "early_exit",
    "disk_full",   "node",      "start",          "supervisor",  "other"};
const prometheus::Histogram::BucketBoundaries kWaitBuckets = {1,    10,    60,    300,  900,
                                                              3600, 14400, 43200, 86400};

// Every series starts at 0, since a rate misses the first step of one that appears later.
CounterFamily& AddCounters(prometheus::Registry& registry, const std::string& name,
                           const std::string& help, const std::string& label = "",
                           const std::vector<std::string>& values = {}) {
  CounterFamily& family = prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  for (const std::string& value : values) family.Add({{label, value}});
  return family;
}

std::string RestartCauseOf(const AttemptRecord& attempt) {
  const std::optional<v1::RootCause> root = RootCauseOf(attempt);
  const std::string cause = attempt.outcome() == records::OUTCOME_FAILED && root
                                ? root->kind()
                                : std::string(Name(OutcomeOf(attempt)));
  return std::ranges::count(kRestartCauses, cause) > 0 ? cause : "other";
}

bool IsEmulating(const JobRecord& job) {
  const std::string& observed = job.progress().precision();
  return !job.attempts().empty() && std::ranges::count(kPrecisionLabels, observed) > 0 &&
         std::ranges::count(LastAttempt(job).placement().native_precisions(), observed) == 0;
}

v1::WebhookEvent NewEvent(std::string_view kind, std::string_view text, absl::Time now) {
  v1::WebhookEvent event;
  event.set_event(kind);
  event.set_text(text);
  *event.mutable_time() = ToProto(now);
  return event;
}

v1::WebhookEvent EndOf(const JobRecord& job, absl::Time now) {
  v1::WebhookEvent event = NewEvent("job.ended",
                                    absl::StrCat("job ", job.spec().name(), " (", job.id(), ") of ",
                                                 job.owner(), " ", Name(StateOf(job))),
                                    now);
  // A root cause's words quote the job's output, which only its owner and admins may see.
  const bool has_cause = !job.attempts().empty() && LastAttempt(job).has_root_cause() &&
                         job.end_reason() == LastAttempt(job).reason();
  event.set_reason(has_cause
                       ? "its root cause is of the kind " + RootCauseOf(LastAttempt(job))->kind()
                       : job.end_reason());
  event.set_job_id(job.id());
  event.set_job_name(job.spec().name());
  event.set_owner(job.owner());
  event.set_queue(QueueOf(job.spec()));
  event.set_state(Name(StateOf(job)));
  event.set_exit_code(job.exit_code());
  event.set_attempts(job.attempts_size());
  if (!job.attempts().empty()) event.set_precision(LastAttempt(job).placement().precision());
  return event;
}

}  // namespace

struct Monitor::Instruments {
  explicit Instruments(prometheus::Registry& all) : registry(all) {
    for (const std::string& wanted : kPrecisionLabels) {
      for (const std::string& assigned : kPrecisionLabels) {
        if (wanted != assigned) fallbacks.Add({{"wanted", wanted}, {"assigned", assigned}});
      }
    }
    waits.Add({{"queue", scheduler::kDefaultQueue}}, kWaitBuckets);
  }

  prometheus::Registry& registry;
  CounterFamily& starts =
      AddCounters(registry, "muster_attempts_started_total",
                  "Attempts placed, by their assigned precision.", "precision", kPrecisionLabels);
  CounterFamily& fallbacks =
      AddCounters(registry, "muster_precision_fallbacks_total",
                  "Attempts placed in another precision than their job's first choice.");
  CounterFamily& emulations =
      AddCounters(registry, "muster_emulation_warnings_total",
                  "Attempts seen to compute in a precision that their devices do not run natively.",
                  "precision", {"bf16", "fp16"});
  CounterFamily& restarts =
      AddCounters(registry, "muster_job_restarts_total",
                  "Attempts after a job's first, by what ended the last.", "cause", kRestartCauses);
  CounterFamily& ends = AddCounters(registry, "muster_jobs_ended_total", "Jobs that have ended.",
                                    "state", {"succeeded", "failed", "stopped"});
  prometheus::Counter& allocated = AddCounters(registry, "muster_allocated_rank_seconds_total",
                                               "Time for which ended attempts held their devices.")
                                       .Add({});
  prometheus::Counter& useful = AddCounters(registry, "muster_useful_rank_seconds_total",
                                            "The part of that time whose work was kept.")
                                    .Add({});
  prometheus::Counter& device_failures =
      AddCounters(registry, "muster_gpu_failures_total", "GPUs taken out of service for a fault.")
          .Add({});
  prometheus::Counter& node_losses =
      AddCounters(registry, "muster_node_losses_total", "Nodes declared lost.").Add({});
  prometheus::Family<prometheus::Histogram>& waits =
      prometheus::BuildHistogram()
          .Name("muster_queue_wait_seconds")
          .Help("From a job's submission, or its last attempt's end, to its placement.")
          .Register(registry);
  prometheus::Histogram& commits =
      prometheus::BuildHistogram()
          .Name("muster_store_commit_duration_seconds")
          .Help("Time to make a batch of jobs and nodes durable.")
          .Register(registry)
          .Add({}, prometheus::Histogram::BucketBoundaries{0.0005, 0.001, 0.0025, 0.005, 0.01,
                                                           0.025, 0.1, 0.25, 1, 5});
  prometheus::Gauge& stalled = prometheus::BuildGauge()
                                   .Name("muster_store_stalled")
                                   .Help("1 while the store takes no changes, as on a full disk.")
                                   .Register(registry)
                                   .Add({});
};

std::string QueueLabel(std::string_view queue, const Cluster& cluster) {
  std::string name(queue);
  const bool is_known =
      name == scheduler::kDefaultQueue || cluster.options().policy.queues.contains(name);
  return is_known ? name : "(other)";
}

Monitor::Monitor(const WebhookOptions& webhook, const StoredState& stored)
    : registry_(std::make_unique<prometheus::Registry>()),
      instruments_(std::make_unique<Instruments>(*registry_)) {
  if (webhook.url) webhook_ = std::make_unique<Webhook>(webhook, *registry_);
  for (const NodeRecord& node : stored.nodes) nodes_[node.node().name()] = HealthOf(node);
  for (const JobRecord& job : stored.unfinished_jobs) {
    if (IsEmulating(job)) emulating_[job.id()] = job.attempts_size();
  }
}

Monitor::~Monitor() = default;

void Monitor::SetStalled(bool is_stalled) { instruments_->stalled.Set(is_stalled ? 1 : 0); }

void Monitor::Committed(const Cluster& cluster, const Effects& effects, absl::Time now,
                        absl::Duration took) {
  if (effects.jobs_to_store.empty() && effects.nodes_to_store.empty()) return;
  instruments_->commits.Observe(absl::ToDoubleSeconds(took));
  now = FromProto(ToProto(now));  // As the records have it.
  for (const NodeRecord& node : effects.nodes_to_store) NoteNode(node, now);
  for (const JobRecord& job : effects.jobs_to_store) NoteJob(cluster, job, now);
}

void Monitor::NoteStart(const Cluster& cluster, const JobRecord& job, int index) {
  const AttemptRecord& attempt = job.attempts(index);
  const std::string& assigned = attempt.placement().precision();
  instruments_->starts.Add({{"precision", assigned}}).Increment();
  if (const auto& wanted = job.spec().precision(); !wanted.empty() && wanted[0] != assigned) {
    instruments_->fallbacks.Add({{"wanted", wanted[0]}, {"assigned", assigned}}).Increment();
  }
  const auto& since = index == 0 ? job.submit_time() : job.attempts(index - 1).end_time();
  instruments_->waits.Add({{"queue", QueueLabel(QueueOf(job.spec()), cluster)}}, kWaitBuckets)
      .Observe(
          std::max(absl::ToDoubleSeconds(FromProto(attempt.start_time()) - FromProto(since)), 0.0));
  if (index == 0) return;
  instruments_->restarts.Add({{"cause", RestartCauseOf(job.attempts(index - 1))}}).Increment();
}

// A record is stored many times. What happened in this batch bears its time.
void Monitor::NoteJob(const Cluster& cluster, const JobRecord& job, absl::Time now) {
  for (int i = std::max(job.attempts_size() - 2, 0); i < job.attempts_size(); ++i) {
    const AttemptRecord& attempt = job.attempts(i);
    if (FromProto(attempt.start_time()) == now) NoteStart(cluster, job, i);
    if (FromProto(attempt.end_time()) != now) continue;
    const RankSeconds seconds = RankSecondsOf(attempt, now);
    instruments_->allocated.Increment(seconds.allocated);
    instruments_->useful.Increment(seconds.useful);
  }
  if (IsEmulating(job) &&
      std::exchange(emulating_[job.id()], job.attempts_size()) != job.attempts_size()) {
    instruments_->emulations.Add({{"precision", job.progress().precision()}}).Increment();
  }
  if (!IsFinal(job)) return;
  emulating_.erase(job.id());
  instruments_->ends.Add({{"state", std::string(Name(StateOf(job)))}}).Increment();
  if (webhook_) webhook_->Send(EndOf(job, now));
}

Monitor::NodeHealth Monitor::HealthOf(const NodeRecord& node) {
  NodeHealth health = {.is_lost = node.lost()};
  for (const v1::Device& device : node.node().devices()) {
    if (!device.fault().empty()) health.faulty_devices.insert(device.id());
  }
  return health;
}

void Monitor::NoteNode(const NodeRecord& node, absl::Time now) {
  const std::string& name = node.node().name();
  const NodeHealth before = std::exchange(nodes_[name], HealthOf(node));
  for (int i = 0; i < node.node().devices_size(); ++i) {
    const v1::Device& device = node.node().devices(i);
    if (device.fault().empty() || before.faulty_devices.contains(device.id())) continue;
    instruments_->device_failures.Increment();
    v1::WebhookEvent event =
        NewEvent("device.failed", absl::StrCat("GPU ", i, " of node ", name, " failed"), now);
    event.set_reason("it " + Printable(device.fault().substr(0, 300)));
    event.set_node(name);
    event.set_device_id(Printable(device.id().substr(0, 200)));
    event.set_device_model(Printable(device.model().substr(0, 200)));
    if (webhook_) webhook_->Send(std::move(event));
  }
  if (!node.lost() || before.is_lost) return;
  instruments_->node_losses.Increment();
  v1::WebhookEvent event = NewEvent("node.lost", absl::StrCat("node ", name, " is lost"), now);
  event.set_node(name);
  if (webhook_) webhook_->Send(std::move(event));
}

}  // namespace muster
