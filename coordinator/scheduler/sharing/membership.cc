#include "coordinator/scheduler/sharing/membership.h"

#include <algorithm>

#include "coordinator/scheduler/queue.h"

namespace muster::scheduler {
namespace {

using Names = std::vector<std::string>;

// A group's name never stands for a user, so no user gets a group's rights by being called so.
bool HasUser(const Policy& policy, const Names& names, std::string_view user) {
  return !policy.groups.contains(user) && std::ranges::count(names, user) > 0;
}

bool HasUserOrGroup(const Policy& policy, const Names& names, std::string_view user) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    const auto group = policy.groups.find(name);
    return group != policy.groups.end() ? group->second.contains(user) : name == user;
  });
}

}  // namespace

std::vector<std::string> QueuesOpenTo(const Policy& policy, std::string_view user, bool is_admin) {
  if (policy.queues.empty()) return {kDefaultQueue};
  Names open;
  for (const auto& [name, rules] : policy.queues) {
    if (is_admin || rules.members.empty() || HasUserOrGroup(policy, rules.members, user)) {
      open.push_back(name);
    }
  }
  std::ranges::stable_sort(open, {}, [&](auto& name) { return policy.RulesOf(name).position; });
  return open;
}

std::string DefaultQueueOf(const Policy& policy, std::string_view user, bool is_admin) {
  const Names open = QueuesOpenTo(policy, user, is_admin);
  const auto preference = [&](const std::string& name) {
    const QueueRules& rules = policy.RulesOf(name);
    if (HasUser(policy, rules.default_for, user)) return 0;
    if (HasUserOrGroup(policy, rules.default_for, user)) return 1;
    if (name == kDefaultQueue) return 2;
    if (HasUserOrGroup(policy, rules.members, user)) return 3;
    return rules.members.empty() ? 4 : 5;
  };
  return open.empty() ? "" : *std::ranges::min_element(open, {}, preference);
}

}  // namespace muster::scheduler
