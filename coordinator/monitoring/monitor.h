// Turns what the engine commits into counters and webhook events. Counting starts with each term.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "coordinator/engine/engine_observer.h"
#include "coordinator/monitoring/options.h"

namespace prometheus {
class Registry;
}

namespace muster {

class Webhook;

// A queue's name as a label: jobs may outlive their queue, and labels must not pile up.
std::string QueueLabel(std::string_view queue, const Cluster& cluster);

class Monitor final : public EngineObserver {
 public:
  // What `stored` holds has been reported by an earlier term.
  Monitor(const WebhookOptions& webhook, const StoredState& stored);
  ~Monitor() override;

  void Committed(const Cluster& cluster, const Effects& effects, absl::Time now,
                 absl::Duration took) override;
  void SetStalled(bool is_stalled) override;

  // Thread-safe.
  prometheus::Registry& registry() { return *registry_; }

 private:
  struct Instruments;
  struct NodeHealth {
    bool is_lost = false;
    std::set<std::string> faulty_devices;
  };

  static NodeHealth HealthOf(const NodeRecord& node);
  void NoteStart(const Cluster& cluster, const JobRecord& job, int index);
  void NoteJob(const Cluster& cluster, const JobRecord& job, absl::Time now);
  void NoteNode(const NodeRecord& node, absl::Time now);

  const std::unique_ptr<prometheus::Registry> registry_;
  const std::unique_ptr<Instruments> instruments_;
  std::unique_ptr<Webhook> webhook_;  // Null without a URL.
  std::map<std::string, NodeHealth> nodes_;
  std::map<std::string, int> emulating_;  // By job: the last attempt that was counted.
};

}  // namespace muster
