#include "coordinator/scheduler/sharing/queue_quota.h"

#include "common/requirements/model_pattern.h"

namespace muster::scheduler {
namespace {

void AddTo(Held& held, const Held& change, int count) {
  held.all += change.all * count;
  held.leaving += change.leaving * count;
  held.fixed += change.fixed * count;
}

int Over(const Held& held, int gpus, int max, bool once_left) {
  return std::max(held.all - (once_left ? held.leaving : 0) + gpus - max, 0);
}

}  // namespace

QueueQuota::QueueQuota(const Fleet& fleet, const Policy& policy, std::string_view queue,
                       std::span<const Held> held)
    : rules_(&policy.RulesOf(queue)) {
  const auto& models = rules_->models;
  int unassigned = rules_->total.guaranteed;
  for (const auto& [pattern, quota] : models) {
    guarantees_.push_back({quota.guaranteed});
    maxima_.push_back({quota.max});
    unassigned -= quota.guaranteed;
  }
  guarantees_.push_back({std::max(unassigned, 0)});
  maxima_.push_back({kUnlimited});
  for (ClassId id = 0; id < fleet.class_count(); ++id) {
    const auto match = std::ranges::find_if(models, [&](const auto& entry) {
      return requirements::MatchesModel(entry.first, fleet.device_class(id).model);
    });
    maximum_of_.push_back(static_cast<int>(match - models.begin()));
    const bool has_own = match != models.end() && match->second.guaranteed > 0;
    guarantee_of_.push_back(has_own ? maximum_of_.back() : static_cast<int>(models.size()));
    if (id < std::ssize(held)) AddToQueue({{id, 1}}, held[id]);
  }
}

QueueQuota::QueueQuota(const Fleet& fleet, const Policy& policy, std::string_view queue,
                       const Running& running)
    : QueueQuota(fleet, policy, queue, running.HeldBy(queue)) {
  users_ = &running.UsersOf(queue);
}

Held QueueQuota::HeldBy(std::string_view user) const {
  for (const HeldByUser* users : {&changed_users_, users_}) {
    if (users == nullptr) continue;
    if (const auto found = users->find(user); found != users->end()) return found->second;
  }
  return {};
}

void QueueQuota::AddToQueue(const ClassCounts& classes, Held change) {
  for (const auto& [id, count] : classes) {
    for (Held* held :
         {&total_, &guarantees_[guarantee_of_[id]].held, &maxima_[maximum_of_[id]].held}) {
      AddTo(*held, change, count);
    }
  }
}

void QueueQuota::Add(const std::string& user, const ClassCounts& classes, Held change) {
  AddToQueue(classes, change);
  if (rules_->max_per_user == kUnlimited) return;
  Held held = HeldBy(user);
  for (const auto& [id, count] : classes) AddTo(held, change, count);
  changed_users_[user] = held;
}

int QueueQuota::OverMaximum(const ClassSet& classes, int gpus, bool once_left) const {
  if (gpus == 0) return 0;
  int excess = Over(total_, gpus, rules_->total.max, once_left);
  for (const ClassId id : classes) {
    excess = std::max(excess, Over(Maximum(id).held, gpus, Maximum(id).gpus, once_left));
  }
  return excess;
}

int QueueQuota::OverUserMaximum(std::string_view user, int gpus, bool once_left) const {
  if (gpus == 0 || rules_->max_per_user == kUnlimited) return 0;
  return Over(HeldBy(user), gpus, rules_->max_per_user, once_left);
}

bool QueueQuota::Guarantees(const ClassSet& classes, int gpus) const {
  return gpus == 0 || std::ranges::all_of(classes, [&](ClassId id) {
           const auto& [guaranteed, held] = Guarantee(id);
           return held.all - held.leaving + gpus <= guaranteed;
         });
}

bool QueueQuota::HasGuaranteeLeft() const {
  return std::ranges::any_of(guarantees_, [](const Bound& guarantee) {
    return guarantee.held.all - guarantee.held.leaving < guarantee.gpus;
  });
}

bool QueueQuota::MayOptOut(const ClassSet& classes, int gpus) const {
  return gpus == 0 || rules_->is_unlisted || std::ranges::all_of(classes, [&](ClassId id) {
           return Guarantee(id).held.fixed + gpus <= Guarantee(id).gpus;
         });
}

bool QueueQuota::EverAllows(const ClassSet& classes, int gpus, bool preemptible) const {
  return gpus <= std::min(rules_->total.max, rules_->max_per_user) &&
         std::ranges::all_of(classes, [&](ClassId id) {
           return gpus <= Maximum(id).gpus &&
                  (preemptible || rules_->is_unlisted || gpus <= Guarantee(id).gpus);
         });
}

int QueueQuota::Borrowed(ClassId id) const {
  const auto& [guaranteed, held] = Guarantee(id);
  return std::max(held.all - held.leaving - guaranteed, 0);
}

}  // namespace muster::scheduler
