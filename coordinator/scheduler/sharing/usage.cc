#include "coordinator/scheduler/sharing/usage.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace muster::scheduler {

double Usage::PastOf(const Entry& entry, absl::Time now) const {
  const double lifetime = absl::ToDoubleSeconds(half_life_) / std::numbers::ln2;
  const double elapsed = std::max(absl::ToDoubleSeconds(now - entry.as_of), 0.0);
  const double kept = std::exp(-elapsed / lifetime);
  return entry.past * kept + entry.holding * lifetime * (1 - kept);
}

void Usage::Advance(Entry& entry, absl::Time now) const {
  entry.past = PastOf(entry, now);
  entry.as_of = std::max(entry.as_of, now);
}

Usage::Entry& Usage::Advanced(ByUser& by_user, const std::string& user, absl::Time now) const {
  Entry& entry = by_user.try_emplace(user, Entry{.as_of = now}).first->second;
  Advance(entry, now);
  return entry;
}

void Usage::SetHalfLife(absl::Duration half_life, absl::Time now) {
  for (ByUser* by_user : {&gpus_, &cpus_}) {
    for (auto& [user, entry] : *by_user) Advance(entry, now);
  }
  half_life_ = half_life;
}

void Usage::Hold(ByUser& by_user, const std::string& user, double change, absl::Time now) const {
  double& holding = Advanced(by_user, user, now).holding;
  holding += change;
  if (holding < 1e-6) holding = 0;  // What rounding left over.
}

void Usage::Hold(const std::string& user, double speed, absl::Time now) {
  Hold(gpus_, user, speed, now);
}

void Usage::HoldCpus(const std::string& user, double weight, absl::Time now) {
  if (weight != 0) Hold(cpus_, user, weight, now);
}

void Usage::Charge(const std::string& user, double seconds, absl::Time then) {
  Entry& entry = Advanced(gpus_, user, then);
  entry.past += PastOf({.past = seconds, .as_of = then}, entry.as_of);
}

double Usage::Past(std::string_view user, absl::Time now) const {
  const auto found = gpus_.find(user);
  return found != gpus_.end() ? PastOf(found->second, now) : 0;
}

double Usage::Load(std::string_view user, absl::Time now, double seconds_ahead) const {
  double load = 0;
  for (const ByUser* by_user : {&gpus_, &cpus_}) {
    const auto found = by_user->find(user);
    if (found == by_user->end()) continue;
    load += PastOf(found->second, now) + found->second.holding * seconds_ahead;
  }
  return load;
}

std::vector<std::string> Usage::Users() const {
  std::vector<std::string> users;
  users.reserve(gpus_.size());
  for (const auto& [user, entry] : gpus_) users.push_back(user);
  return users;
}

}  // namespace muster::scheduler
