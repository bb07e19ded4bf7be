#include "coordinator/scheduler/sharing/policy.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/config/document.h"
#include "common/text/names.h"
#include "common/text/printable.h"

namespace muster::scheduler {
namespace {

using config::Field;

constexpr int kMaxQueues = 1000;
constexpr int kMaxGroups = 1000;
constexpr size_t kMaxNames = 10'000;  // In one list.
constexpr int kMaxModelQuotas = 32;
constexpr size_t kMaxTopologyLabels = 8;
constexpr int kMaxQuota = 1'000'000;
constexpr int kMaxPriority = 1'000'000;

absl::Duration DurationOrNever(const Field& field) {
  return field.Is("never") ? absl::InfiniteDuration() : field.Duration();
}

absl::Duration Positive(const Field& field, absl::Duration duration) {
  if (duration < absl::Seconds(1)) field.Fail("must be at least 1s");
  return duration;
}

// Returns whether `count` is within the limit, and else records the fault.
bool CheckLimit(const Field& field, size_t count, size_t limit, std::string_view things) {
  if (count > limit) field.Fail(absl::StrCat("has more than the limit of ", limit, " ", things));
  return count <= limit;
}

// Reads the quota's keys along with `others`.
void ReadQuota(const Field& field, Quota& quota, std::vector<config::Key> others) {
  others.push_back(
      {"guaranteed", [&](const Field& f) { quota.guaranteed = f.Integer(0, kMaxQuota); }});
  others.push_back({"max", [&](const Field& f) { quota.max = f.Integer(0, kMaxQuota); }});
  field.ReadKeys(others);
  if (quota.guaranteed > quota.max) field.Fail("guarantees more GPUs than its `max`; lower one");
}

// A list, or one text with commas between the names. Repeats are dropped.
std::vector<std::string> ReadNames(const Field& field) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Field& item : field.Items()) {
    const std::string text = item.Text();
    for (const std::string_view name :
         absl::StrSplit(text, absl::ByAnyChar(", \n"), absl::SkipEmpty())) {
      if (!IsValidName(name)) {
        item.Fail(absl::StrCat("has ", Quoted(name), ", and a name must be ", kNameRule));
      }
      if (seen.emplace(name).second) names.emplace_back(name);
      if (!CheckLimit(field, names.size(), kMaxNames, "names")) return {};
    }
  }
  return names;
}

void CheckMembers(const Field& field, QueueRules& rules) {
  // Else taking the last name out would open the queue to everyone.
  for (const auto& [key, entry] : field.Entries()) {
    if (!absl::EqualsIgnoreCase(key, "members") || !rules.members.empty()) continue;
    entry.Fail("lists nobody; write [admin] for admins only, or remove it for everyone");
  }
  if (rules.members.empty()) return;
  const std::set<std::string> listed(rules.members.begin(), rules.members.end());
  for (const std::string& name : rules.default_for) {
    if (!listed.contains(name)) rules.members.push_back(name);
  }
}

void ReadGroups(const Field& field, Policy& policy) {
  const auto entries = field.Entries();
  if (!CheckLimit(field, entries.size(), kMaxGroups, "groups")) return;
  for (const auto& [name, entry] : entries) policy.groups[name];
  for (const auto& [name, entry] : entries) {
    if (!IsValidName(name)) entry.Fail(absl::StrCat("needs a name of ", kNameRule));
    for (std::string& user : ReadNames(entry)) {
      if (user != name && policy.groups.contains(user)) {
        entry.Fail(absl::StrCat("has the group ", Quoted(user), "; list its users instead"));
      }
      policy.groups[name].insert(std::move(user));
    }
  }
}

QueueRules ReadQueue(const Field& field) {
  QueueRules rules;
  const auto read_models = [&](const Field& models) {
    for (const auto& [pattern, entry] : models.Entries()) {
      ReadQuota(entry, rules.models.emplace_back(pattern, Quota()).second, {});
    }
    CheckLimit(models, rules.models.size(), kMaxModelQuotas, "models");
  };
  ReadQuota(
      field, rules.total,
      {{"models", read_models},
       {"members", [&](const Field& f) { rules.members = ReadNames(f); }},
       {"default_for", [&](const Field& f) { rules.default_for = ReadNames(f); }},
       {"max_per_user", [&](const Field& f) { rules.max_per_user = f.Integer(0, kMaxQuota); }},
       {"max_priority",
        [&](const Field& f) { rules.max_priority = f.Integer(-kMaxPriority, kMaxPriority); }},
       {"time_limit",
        [&](const Field& f) { rules.time_limit = Positive(f, DurationOrNever(f)); }}});
  CheckMembers(field, rules);
  int64_t by_model = 0;
  for (const auto& [pattern, quota] : rules.models) by_model += quota.guaranteed;
  if (by_model > (rules.total.guaranteed > 0 ? rules.total.guaranteed : rules.total.max)) {
    field.Fail(absl::StrCat("guarantees ", by_model,
                            " GPUs under `models`, which is more than its total; raise that"));
  }
  return rules;
}

}  // namespace

const QueueRules& Policy::RulesOf(std::string_view queue) const {
  static const QueueRules kWholeCluster = {.total = {.guaranteed = kUnlimited}};
  static const QueueRules kBorrower = {.is_unlisted = true};
  if (queues.empty()) return kWholeCluster;
  const auto found = queues.find(queue);
  return found != queues.end() ? found->second : kBorrower;
}

std::vector<config::Key> PolicyKeys(Policy& policy) {
  const auto read_queues = [&](const Field& queues) {
    std::map<std::string, std::string> defaults;
    for (const auto& [name, entry] : queues.Entries()) {
      if (!IsValidName(name)) entry.Fail(absl::StrCat("needs a name of ", kNameRule));
      QueueRules& rules = policy.queues[name] = ReadQueue(entry);
      rules.position = static_cast<int>(policy.queues.size());
      for (const std::string& who : rules.default_for) {
        const auto [earlier, is_new] = defaults.try_emplace(who, name);
        if (is_new) continue;
        entry.Fail(absl::StrCat("is the default for ", Quoted(who), ", and so is ",
                                Quoted(earlier->second), "; keep one"));
      }
    }
    CheckLimit(queues, policy.queues.size(), kMaxQueues, "queues");
  };
  const auto read_topology = [&](const Field& labels) {
    policy.topology_labels.clear();
    for (const Field& label : labels.Items()) {
      if (!IsValidKey(policy.topology_labels.emplace_back(label.Text()))) {
        label.Fail("must be the key of a label, such as `rack`");
      }
    }
    CheckLimit(labels, policy.topology_labels.size(), kMaxTopologyLabels, "labels");
  };
  return {
      {"queues", read_queues},
      {"groups", [&](const Field& f) { ReadGroups(f, policy); }},
      {"min_run", [&](const Field& f) { policy.min_run = Positive(f, f.Duration()); }},
      {"turn", [&](const Field& f) { policy.turn = Positive(f, DurationOrNever(f)); }},
      {"reserve_after", [&](const Field& f) { policy.reserve_after = DurationOrNever(f); }},
      {"reserve_for",
       [&](const Field& f) { policy.reserve_for = Positive(f, DurationOrNever(f)); }},
      {"half_life",
       [&](const Field& f) {
         policy.half_life = Positive(f, f.Duration());
         if (policy.half_life > absl::Hours(14 * 24)) f.Fail("must be at most 14d");
       }},
      {"topology_labels", read_topology},
  };
}

}  // namespace muster::scheduler
