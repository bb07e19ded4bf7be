#include "coordinator/scheduler/usage.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace muster::scheduler {

double Usage::PastOf(const Account& account, absl::Time now) const {
  const double lifetime = absl::ToDoubleSeconds(half_life_) / std::numbers::ln2;
  const double elapsed = std::max(absl::ToDoubleSeconds(now - account.as_of), 0.0);
  const double kept = std::exp(-elapsed / lifetime);
  return account.past * kept + account.holding * lifetime * (1 - kept);
}

void Usage::Advance(Account& account, absl::Time now) const {
  account.past = PastOf(account, now);
  account.as_of = std::max(account.as_of, now);
}

Usage::Account& Usage::Advanced(Accounts& accounts, const std::string& user, absl::Time now) const {
  Account& account = accounts.try_emplace(user, Account{.as_of = now}).first->second;
  Advance(account, now);
  return account;
}

void Usage::SetHalfLife(absl::Duration half_life, absl::Time now) {
  for (Accounts* accounts : {&accounts_, &cpu_accounts_}) {
    for (auto& [user, account] : *accounts) Advance(account, now);
  }
  half_life_ = half_life;
}

void Usage::Hold(Accounts& accounts, const std::string& user, double change, absl::Time now) const {
  double& holding = Advanced(accounts, user, now).holding;
  holding += change;
  if (holding < 1e-6) holding = 0;  // What rounding left over.
}

void Usage::Hold(const std::string& user, double speed, absl::Time now) {
  Hold(accounts_, user, speed, now);
}

void Usage::HoldCpus(const std::string& user, double weight, absl::Time now) {
  if (weight != 0) Hold(cpu_accounts_, user, weight, now);
}

void Usage::Charge(const std::string& user, double seconds, absl::Time then) {
  Account& account = Advanced(accounts_, user, then);
  account.past += PastOf({.past = seconds, .as_of = then}, account.as_of);
}

double Usage::Past(std::string_view user, absl::Time now) const {
  const auto found = accounts_.find(user);
  return found != accounts_.end() ? PastOf(found->second, now) : 0;
}

double Usage::Load(std::string_view user, absl::Time now, double seconds_ahead) const {
  double load = 0;
  for (const Accounts* accounts : {&accounts_, &cpu_accounts_}) {
    const auto found = accounts->find(user);
    if (found == accounts->end()) continue;
    load += PastOf(found->second, now) + found->second.holding * seconds_ahead;
  }
  return load;
}

std::vector<std::string> Usage::Users() const {
  std::vector<std::string> users;
  users.reserve(accounts_.size());
  for (const auto& [user, account] : accounts_) users.push_back(user);
  return users;
}

}  // namespace muster::scheduler
