#include "coordinator/scheduler/account.h"

#include "common/requirements/model_pattern.h"

namespace muster::scheduler {
namespace {

const QueueRules& RulesOf(const Policy& policy, std::string_view queue) {
  static const QueueRules kWholeCluster = {.total = {.guaranteed = kUnlimited}};
  static const QueueRules kBorrower;
  if (policy.queues.empty()) return kWholeCluster;
  const auto found = policy.queues.find(queue);
  return found != policy.queues.end() ? found->second : kBorrower;
}

}  // namespace

Account::Account(const Fleet& fleet, const Policy& policy, std::string_view queue,
                 std::span<const Held> held)
    : rules_(&RulesOf(policy, queue)) {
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
    if (id < std::ssize(held)) Add({{id, 1}}, held[id]);
  }
}

void Account::Add(const ClassCounts& classes, Held change) {
  for (const auto& [id, count] : classes) {
    for (Held* held :
         {&total_, &guarantees_[guarantee_of_[id]].held, &maxima_[maximum_of_[id]].held}) {
      held->all += change.all * count;
      held->leaving += change.leaving * count;
      held->fixed += change.fixed * count;
    }
  }
}

int Account::Excess(const Pool& pool, int gpus, bool once_left) const {
  if (gpus == 0) return 0;
  const auto over = [&](const Held& held, int max) {
    return std::max(held.all - (once_left ? held.leaving : 0) + gpus - max, 0);
  };
  int excess = over(total_, rules_->total.max);
  for (const ClassId id : pool) excess = std::max(excess, over(Maximum(id).held, Maximum(id).gpus));
  return excess;
}

bool Account::Guarantees(const Pool& pool, int gpus) const {
  return gpus == 0 || std::ranges::all_of(pool, [&](ClassId id) {
           const auto& [guaranteed, held] = Guarantee(id);
           return held.all - held.leaving + gpus <= guaranteed;
         });
}

bool Account::HasGuaranteeLeft() const {
  return std::ranges::any_of(guarantees_, [](const Limit& guarantee) {
    return guarantee.held.all - guarantee.held.leaving < guarantee.gpus;
  });
}

bool Account::MayOptOut(const Pool& pool, int gpus) const {
  return gpus == 0 || std::ranges::all_of(pool, [&](ClassId id) {
           return Guarantee(id).held.fixed + gpus <= Guarantee(id).gpus;
         });
}

bool Account::EverAllows(const Pool& pool, int gpus, bool preemptible) const {
  return gpus <= rules_->total.max && std::ranges::all_of(pool, [&](ClassId id) {
           return gpus <= Maximum(id).gpus && (preemptible || gpus <= Guarantee(id).gpus);
         });
}

int Account::Borrowed(ClassId id) const {
  const auto& [guaranteed, held] = Guarantee(id);
  return std::max(held.all - held.leaving - guaranteed, 0);
}

}  // namespace muster::scheduler
