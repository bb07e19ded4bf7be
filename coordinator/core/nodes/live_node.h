#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/core/effects.h"
#include "coordinator/core/records.h"
#include "coordinator/scheduler/placement/fleet.h"
#include "coordinator/scheduler/placement/shape.h"

namespace muster {

// A node's stored record, and what is known of it only while the coordinator runs.
struct LiveNode {
  // Its part in the running attempt of a job that still waits for it.
  struct Part {
    const JobRecord* job = nullptr;
    int node_index = 0;
    std::shared_ptr<const scheduler::Shape> held;  // Null once the job has given up its devices.
  };

  const std::string& name() const { return record.node().name(); }
  bool is_connected() const { return session != 0; }
  // No agent may report a node without cores.
  bool is_retired() const { return record.node().cpus() == 0; }
  // Its agent can finish its attempts, but could not put a job's folder back.
  bool is_outdated() const { return record.node().agent_version().starts_with("0.1."); }

  // The indexes of the share's GPUs.
  std::vector<int> GpusOf(const v1::NodeShare& share) const;
  // The job that holds each busy GPU, by device id.
  std::map<std::string, std::string> DeviceHolders() const;
  // Derived from scratch, so that it cannot drift.
  scheduler::Node ForScheduler() const;
  v1::Node Describe() const;

  NodeRecord record;
  scheduler::NodeId id = 0;
  scheduler::Node idle;
  SessionId session = 0;
  uint64_t incarnation = 0;
  absl::Time last_heard;
  // When its connection closed, unless the coordinator did that or its agent gave notice.
  std::optional<absl::Time> closed_at;
  bool is_restarting = false;  // That notice.
  bool leaving = false;
  bool is_in_doubt = false;                         // It is overdue, but so are most.
  std::map<std::string, std::string> held_devices;  // By others than its jobs, and in which way.
  google::protobuf::Map<std::string, v1::Telemetry> telemetry;
  std::map<std::string, bool> paths;                   // Its answers to PathProbes.
  std::map<scheduler::TreeKey, int64_t> cached_trees;  // The sizes of the large ones.
  std::set<std::string> prefetch_trees;
  std::map<std::string, Part> parts;  // By job id.
};

}  // namespace muster
