#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/core/nodes/node_table.h"

namespace muster {

// The uploads that nodes are asked to follow. None of this is stored. Not thread-safe.
class ArrivingFiles {
 public:
  // `nodes` must outlive this object.
  explicit ArrivingFiles(NodeTable& nodes) : nodes_(nodes) {}

  void Begin(const v1::ArrivingFile& file, std::string owner, std::vector<std::string> nodes);
  // `digest` is empty if the upload has failed.
  void End(const std::string& id, const std::string& digest, absl::Time now);
  void Tick(absl::Time now);

  bool IsFor(const std::string& id, const std::string& node) const;
  void AddTo(const std::string& node, v1::SyncResponse& message) const;

 private:
  struct Arrival {
    v1::ArrivingFile file;
    std::string owner;
    std::vector<std::string> nodes;
    absl::Time forgotten_at = absl::InfiniteFuture();
  };

  bool MayHold(const std::string& node, const std::string& owner) const;
  void Tell(const Arrival& arrival);

  NodeTable& nodes_;
  std::map<std::string, Arrival> arrivals_;  // By id.
};

}  // namespace muster
