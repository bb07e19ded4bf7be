#include "coordinator/core/nodes/arriving_files.h"

namespace muster {
namespace {

// A node must have heard the digest by the time that the job comes.
constexpr absl::Duration kListedAfterEnd = absl::Seconds(5);

}  // namespace

void ArrivingFiles::Begin(const v1::ArrivingFile& file, std::string owner,
                          std::vector<std::string> nodes) {
  std::erase_if(nodes, [&](const std::string& node) { return !MayHold(node, owner); });
  Tell(arrivals_[file.id()] = {file, std::move(owner), std::move(nodes)});
}

void ArrivingFiles::End(const std::string& id, const std::string& digest, absl::Time now) {
  const auto found = arrivals_.find(id);
  if (found == arrivals_.end()) return;
  Tell(found->second);
  found->second.file.set_digest(digest);
  found->second.forgotten_at = now + kListedAfterEnd;
  if (digest.empty()) arrivals_.erase(found);
}

void ArrivingFiles::Tick(absl::Time now) {
  for (auto& [id, arrival] : arrivals_) {
    std::erase_if(arrival.nodes, [&](const std::string& node) {
      if (now < arrival.forgotten_at && MayHold(node, arrival.owner)) return false;
      if (nodes_.Find(node) != nullptr) nodes_.Tell(node);
      return true;
    });
  }
  std::erase_if(arrivals_, [](const auto& item) { return item.second.nodes.empty(); });
}

bool ArrivingFiles::IsFor(const std::string& id, const std::string& node) const {
  const auto found = arrivals_.find(id);
  return found != arrivals_.end() && std::ranges::count(found->second.nodes, node) > 0;
}

void ArrivingFiles::AddTo(const std::string& node, v1::SyncResponse& message) const {
  for (const auto& [id, arrival] : arrivals_) {
    if (std::ranges::count(arrival.nodes, node) > 0) *message.add_arriving_files() = arrival.file;
  }
}

bool ArrivingFiles::MayHold(const std::string& node, const std::string& owner) const {
  const LiveNode* live = nodes_.Find(node);
  return live != nullptr && nodes_.MayCacheFor(*live, owner);
}

void ArrivingFiles::Tell(const Arrival& arrival) {
  for (const std::string& node : arrival.nodes) {
    if (nodes_.Find(node) != nullptr) nodes_.Tell(node);
  }
}

}  // namespace muster
