#include "coordinator/core/holds/dependencies.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/files/digest.h"

namespace muster {
namespace {

std::string DependencyKey(const JobRecord& job) {
  return DigestOf(absl::StrJoin(job.awaited_job_ids(), " "));
}

}  // namespace

bool Dependencies::Blocks(const JobRecord& job) {
  if (job.awaited_job_ids().empty()) return false;
  const auto [group, is_new] = groups_.try_emplace(DependencyKey(job));
  group->second.waiting.insert(job.id());
  if (!is_new) return true;
  for (const std::string& id : job.awaited_job_ids()) {
    // Any other has succeeded, since its failure would have ended this job in the same commit.
    if (const LiveJob* earlier = jobs_.Find(id)) {
      group->second.awaited[earlier->record.sequence()] = id;
      dependents_[id].push_back(group->first);
    }
  }
  return true;
}

std::vector<std::string> Dependencies::TakeEnd(const JobRecord& ended) {
  const auto keys = dependents_.extract(ended.id());
  if (keys.empty()) return {};
  std::vector<std::string> ids;
  for (const std::string& key : keys.mapped()) {
    const auto group = groups_.find(key);
    if (group == groups_.end()) continue;
    auto& [awaited, waiting] = group->second;
    awaited.erase(ended.sequence());
    if (ended.state() == records::JOB_STATE_SUCCEEDED && !awaited.empty()) continue;
    ids.insert(ids.end(), waiting.begin(), waiting.end());
    groups_.erase(group);
  }
  return ids;
}

std::string Dependencies::Describe(const JobRecord& job) const {
  // A job that is only being planned may have no group, and awaits all that it names.
  const auto group = groups_.find(DependencyKey(job));
  const auto* left = group != groups_.end() ? &group->second.awaited : nullptr;
  const int64_t count = left != nullptr ? std::ssize(*left) : job.awaited_job_ids_size();
  const std::string& id = left != nullptr ? left->begin()->second : job.awaited_job_ids(0);
  const LiveJob* first = jobs_.Find(id);
  return absl::StrCat("it comes after job ", id,
                      first != nullptr ? " (" + first->record.spec().name() + ")" : "",
                      count > 1 ? absl::StrCat(" and ", count - 1, " more") : "");
}

}  // namespace muster
