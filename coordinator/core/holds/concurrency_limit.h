#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "coordinator/core/records.h"

namespace muster {

// Lets only so many jobs of a group be queued or running at once, oldest first. A job keeps its
// slot from one attempt to the next. The empty group has no limit. Not thread-safe.
class ConcurrencyLimit {
 public:
  // Whether the unfinished job has no slot yet, in which case it now waits for one.
  bool Blocks(const std::string& group, int limit, const JobRecord& job);
  void Remove(const std::string& group, const JobRecord& job);
  // Gives a free slot to the next job in line, and returns that job's id.
  std::optional<std::string> AdmitNext();

  bool IsWaiting(const std::string& group, const JobRecord& job) const;
  // The id of a job that has one of the group's slots, unless this one has.
  std::optional<std::string> AdmittedInstead(const std::string& group, const JobRecord& job) const;

 private:
  struct Group {
    int limit = 0;
    std::map<int64_t, std::string> waiting;  // Ids, by sequence.
    std::set<std::string> admitted;
  };

  std::map<std::string, Group> groups_;
  std::set<std::string> changed_;  // The groups that AdmitNext has yet to look at.
};

}  // namespace muster
