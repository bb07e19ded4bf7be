#include "coordinator/core/describe/shares.h"

#include "absl/strings/str_cat.h"
#include "common/requirements/model_pattern.h"
#include "common/rpc/time.h"
#include "common/text/words.h"
#include "coordinator/core/scheduling/hardware.h"

namespace muster {
namespace {

using scheduler::ClassId;

// Less than this is what is left of use long ago.
constexpr double kLeastHoursShown = 0.001;

void SetLimits(const scheduler::Quota& limits, v1::Quota& quota) {
  quota.set_guaranteed_gpus(limits.guaranteed);
  if (limits.max < scheduler::kUnlimited) quota.set_max_gpus(limits.max);
}

void DescribeQueue(const scheduler::State& state, int total_gpus, v1::Queue& queue) {
  const auto configured = state.policy.queues.find(queue.name());
  scheduler::QueueRules rules;
  if (configured != state.policy.queues.end()) rules = configured->second;
  if (state.policy.queues.empty()) rules.total.guaranteed = total_gpus;
  if (rules.max_priority < scheduler::kUnlimited) queue.set_max_priority(rules.max_priority);
  if (rules.max_per_user < scheduler::kUnlimited) queue.set_max_gpus_per_user(rules.max_per_user);
  queue.mutable_members()->Add(rules.members.begin(), rules.members.end());
  if (rules.time_limit < absl::InfiniteDuration()) {
    *queue.mutable_time_limit() = ToProto(rules.time_limit);
  }
  v1::Quota& total = *queue.mutable_total();
  SetLimits(rules.total, total);
  for (const auto& [pattern, limits] : rules.models) {
    v1::Quota& quota = *queue.add_models();
    quota.set_model(pattern);
    SetLimits(limits, quota);
  }
  const std::span<const scheduler::Held> held = state.running.HeldBy(queue.name());
  for (ClassId id = 0; id < std::ssize(held); ++id) {
    total.set_used_gpus(total.used_gpus() + held[id].all);
    const auto quota = std::ranges::find_if(*queue.mutable_models(), [&](const v1::Quota& q) {
      return requirements::MatchesModel(q.model(), state.fleet.device_class(id).model);
    });
    if (quota != queue.mutable_models()->end())
      quota->set_used_gpus(quota->used_gpus() + held[id].all);
  }
  // What is guaranteed of a model is spent on no other.
  int open_guarantee = rules.total.guaranteed;
  int open_use = total.used_gpus();
  int borrowed = 0;
  int by_model = 0;
  for (v1::Quota& quota : *queue.mutable_models()) {
    if (quota.guaranteed_gpus() == 0) continue;
    quota.set_borrowed_gpus(std::max(quota.used_gpus() - quota.guaranteed_gpus(), 0));
    borrowed += quota.borrowed_gpus();
    by_model += quota.guaranteed_gpus();
    open_guarantee -= quota.guaranteed_gpus();
    open_use -= quota.used_gpus();
  }
  total.set_guaranteed_gpus(std::max(total.guaranteed_gpus(), by_model));
  if (state.policy.queues.empty()) return;
  total.set_borrowed_gpus(borrowed + std::max(open_use - std::max(open_guarantee, 0), 0));
}

void DescribePools(const Cluster& cluster, v1::ListQueuesResponse& shares) {
  const scheduler::State state = cluster.scheduler_state();
  const std::vector<scheduler::NodePool>& pools = cluster.options().pools;
  std::map<std::string_view, v1::Pool*> by_name;
  for (const scheduler::NodePool& pool : pools) {
    v1::Pool& described = *(by_name[pool.name] = shares.add_pools());
    described.set_name(pool.name);
    described.set_max_nodes(static_cast<int>(pool.fleet->nodes().size()));
    const scheduler::Node& node = pool.fleet->nodes().front();
    scheduler::Share whole;
    for (int i = 0; i < std::ssize(node.gpus); ++i) whole.gpus.push_back(i);
    described.set_hardware(node.gpus.empty() ? Count(node.total.cpus, "core")
                                             : HardwareOf(whole, *pool.fleet));
  }
  for (scheduler::NodeId id = 0; id < std::ssize(state.fleet.nodes()); ++id) {
    const scheduler::Node& node = state.fleet.nodes()[id];
    const auto label = node.labels.find(scheduler::kPoolLabel);
    const auto pool = label != node.labels.end() ? by_name.find(label->second) : by_name.end();
    if (pool == by_name.end()) continue;
    v1::Pool& described = *pool->second;
    if (cluster.nodes().At(node.name).is_connected()) described.set_nodes(described.nodes() + 1);
    if (!state.running.On(id).empty()) described.set_busy_nodes(described.busy_nodes() + 1);
  }
  std::vector<int> room;
  for (const v1::Pool& pool : shares.pools()) room.push_back(pool.max_nodes() - pool.busy_nodes());
  const std::vector<scheduler::PoolDemand> demands = PendingDemand(state, pools, room);
  for (int i = 0; i < shares.pools_size(); ++i) {
    v1::Pool& pool = *shares.mutable_pools(i);
    pool.set_pending_jobs(demands[i].jobs);
    pool.set_pending_gpus(demands[i].gpus);
    pool.set_wanted_nodes(std::min(pool.busy_nodes() + demands[i].nodes, pool.max_nodes()));
  }
}

}  // namespace

v1::ListQueuesResponse DescribeShares(const Cluster& cluster) {
  const scheduler::State state = cluster.scheduler_state();
  std::map<std::string, v1::Queue> queues;
  if (state.policy.queues.empty()) queues[scheduler::kDefaultQueue];
  std::map<std::string, v1::UserShare> users;
  for (const auto& [name, rules] : state.policy.queues) queues[name];
  for (const auto& [owner, lines] : state.queue.by_owner()) {
    v1::Queue& queue = queues[owner.queue];
    for (const auto& [kind, line] : lines) {
      const int64_t gpus = std::ssize(line) * kind.shape->gpus;
      queue.set_pending_jobs(queue.pending_jobs() + static_cast<int>(line.size()));
      queue.set_pending_gpus(queue.pending_gpus() + gpus);
      if (gpus > 0) users[owner.user].set_pending_gpus(users[owner.user].pending_gpus() + gpus);
    }
  }
  for (const auto& [sequence, job] : state.running.jobs()) {
    v1::Queue& queue = queues[job.info.queue];
    queue.set_running_jobs(queue.running_jobs() + 1);
    if (!job.shape->wants_gpus()) continue;
    v1::UserShare& user = users[job.info.user];
    user.set_used_gpus(user.used_gpus() + job.shape->gpus);
  }
  double all_hours = 0;
  for (const std::string& name : state.running.usage().Users()) {
    const double hours = state.running.usage().Past(name, cluster.now()) / 3600;
    if (hours < kLeastHoursShown && !users.contains(name)) continue;
    users[name].set_recent_hours(hours);
    all_hours += hours;
  }

  v1::ListQueuesResponse shares;
  for (const auto& [name, node] : cluster.nodes().not_lost()) {
    shares.set_total_gpus(shares.total_gpus() + static_cast<int>(node->idle.gpus.size()));
  }
  for (auto& [name, queue] : queues) {
    queue.set_name(name);
    DescribeQueue(state, shares.total_gpus(), queue);
    *shares.add_queues() = std::move(queue);
  }
  for (auto& [name, user] : users) {
    user.set_name(name);
    user.set_share(all_hours > 0 ? user.recent_hours() / all_hours : 0);
    *shares.add_users() = std::move(user);
  }
  DescribePools(cluster, shares);
  return shares;
}

}  // namespace muster
