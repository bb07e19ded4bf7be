// A small cluster to drive the policy on.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/config/document.h"
#include "common/text/units.h"
#include "coordinator/scheduler/explain/forecast.h"
#include "coordinator/scheduler/owned_state.h"

namespace muster::scheduler {

inline const DeviceClass kH100 = {false, Vendor::kNvidia, "H100", "9.0", 0, {true, true, true}};
inline const DeviceClass kA100 = {false, Vendor::kNvidia, "A100", "8.0", 0, {true, true, true}};
inline const DeviceClass kV100 = {false, Vendor::kNvidia, "V100", "7.0", 0, {false, true, true}};
inline const DeviceClass kT4 = {false, Vendor::kNvidia, "T4", "7.5", 0, {false, true, true}};
inline const DeviceClass kP40 = {false, Vendor::kNvidia, "P40", "6.1", 0, {false, false, true}};
inline const DeviceClass kMi210 = {false, Vendor::kAmd, "MI210", "gfx90a", 0, {true, true, true}};

inline void AddNode(Fleet& fleet, const std::vector<DeviceClass>& gpus,
                    const std::map<std::string, std::string>& labels = {}) {
  Node node = {.name = absl::StrCat("n", fleet.nodes().size()),
               .labels = labels,
               .cpu_class = fleet.AddClass({.model = "CPU", .native = {false, false, true}}),
               .total = {16, 64 * kGiB, 100 * kGiB},
               .free = {16, 64 * kGiB, 100 * kGiB}};
  for (const DeviceClass& gpu : gpus) node.gpus.push_back({.device_class = fleet.AddClass(gpu)});
  fleet.Put(node);
}

inline Shape Bf16(int gpus) { return {.precisions = {Precision::kBf16}, .gpus = gpus}; }
inline Shape Fp16(int gpus) { return {.precisions = {Precision::kFp16}, .gpus = gpus}; }
inline Shape Either(int gpus) {
  return {.precisions = {Precision::kBf16, Precision::kFp16}, .gpus = gpus};
}

inline Shape Cores(int cores) { return {.precisions = {Precision::kFp32}, .cpus = cores}; }

// As a plain user's job is by default.
inline JobInfo By(const char* user, int priority = 0, const char* queue = kDefaultQueue) {
  return {.priority = priority,
          .queue = queue,
          .user = user,
          .preemptible = true,
          .resumes = false,
          .by_plain_user = true};
}

inline JobInfo ByAdmin(int priority, const char* queue = kDefaultQueue) {
  JobInfo info = By("admin", priority, queue);
  info.by_plain_user = false;
  return info;
}

inline absl::StatusOr<Policy> Read(std::string_view text) {
  absl::StatusOr<config::Document> document = config::Document::Parse(text, "policy.yaml");
  Policy policy;
  document->root().ReadKeys(PolicyKeys(policy));
  if (!document->status().ok()) return document->status();
  return policy;
}

inline void KeepToOneUser(Fleet& fleet, NodeId id) {
  Node node = fleet.nodes()[id];
  node.one_user_at_a_time = true;
  fleet.Put(node);
}

class PolicyTest : public testing::Test {
 protected:
  void Nodes(int count, int gpus, const DeviceClass& model,
             const std::map<std::string, std::string>& labels = {}) {
    for (; count > 0; --count) AddNode(world_.fleet, std::vector(gpus, model), labels);
  }

  int64_t Enqueue(const Shape& shape, JobInfo info = {}) {
    info.sequence = next_;
    info.job_id = absl::StrCat("j", next_);
    info.waiting_since = now_;
    world_.queue.Add(shape, info);
    return next_++;
  }

  int64_t Submit(const Shape& shape, const JobInfo& info = {}) {
    const int64_t job = Enqueue(shape, info);
    Step();
    return job;
  }

  void Step() { world_.Apply(last_ = Decide(world_.state(), now_), now_); }

  void Advance(absl::Duration time) {
    now_ += time;
    Step();
  }

  void End(int64_t job) {
    world_.End(job, now_);
    Step();
  }

  std::vector<int64_t> Leaving() const {
    return {world_.running.leaving().begin(), world_.running.leaving().end()};
  }

  void LetVictimsGo() {
    for (const int64_t job : Leaving()) {
      world_.Requeue(job, now_, world_.running.Find(job)->info.saves);
    }
    Step();
  }

  // "fp16 0:2 1:2" is two ranks on each of the first two nodes.
  std::string Where(int64_t job) const {
    const RunningJob* running = world_.running.Find(job);
    if (running == nullptr) return "waits";
    std::string text(Name(running->start.placement.precision));
    for (const Share& share : running->start.placement.shares) {
      absl::StrAppend(&text, " ", share.node, ":", share.ranks);
    }
    return text;
  }

  Forecast Why(int64_t job) const { return ForecastFor(world_.state(), job, now_); }

  OwnedState world_;
  Decisions last_;
  absl::Time now_ = absl::FromUnixSeconds(1'000'000);
  int64_t next_ = 0;
};

}  // namespace muster::scheduler
