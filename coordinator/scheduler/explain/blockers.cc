#include "coordinator/scheduler/explain/blockers.h"

#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMostNamed = 3;

constexpr std::pair<std::string_view, int64_t HostResources::*> kResources[] = {
    {"cores", &HostResources::cpus},
    {"memory", &HostResources::memory_bytes},
    {"disk", &HostResources::disk_bytes}};

// "job a", "jobs a and b", "jobs a, b, c and 4 more".
std::string Named(std::string_view noun, const std::vector<std::string>& names) {
  if (names.size() == 1) return absl::StrCat(noun, " ", names.front());
  const size_t first = std::min(names.size() - 1, kMostNamed);
  return absl::StrCat(
      noun, "s ", absl::StrJoin(names.begin(), names.begin() + first, ", "), " and ",
      names.size() == first + 1 ? names.back() : absl::StrCat(names.size() - first, " more"));
}

// Where the job would go if no other held anything but GPUs.
std::vector<Share> SharesButForOthers(const FleetView& view, Placer& placer, const Option& option) {
  const Shape& shape = placer.shape();
  const auto capacity = [&](NodeId id) {
    return placer.Capacity(view, id, view.GpusOnly(id), option);
  };
  // A CPU job's layout looks only at nodes with a free core.
  return LayOut(shape.wants_gpus() ? view : FleetView::Idle(view.fleet()), shape, option.classes,
                capacity);
}

std::vector<std::string> IdsOf(const Running& running, const std::set<int64_t>& sequences) {
  std::vector<std::string> ids;
  ids.reserve(sequences.size());
  for (const int64_t sequence : sequences) ids.push_back(running.Find(sequence)->info.job_id);
  return ids;
}

std::optional<Blockers> OtherUsers(const State& state, const std::string& user,
                                   const std::vector<Share>& shares) {
  std::vector<std::string> nodes;
  std::set<int64_t> jobs;
  for (const Share& share : shares) {
    const Node& node = state.fleet.nodes()[share.node];
    if (!node.tenants.HasOtherThan(user, /*counts_saving=*/true)) continue;
    nodes.push_back(node.name);
    for (const int64_t sequence : state.running.On(share.node)) {
      if (state.running.Find(sequence)->info.user != user) jobs.insert(sequence);
    }
  }
  if (nodes.empty()) return std::nullopt;
  Blockers blockers = {IdsOf(state.running, jobs)};
  blockers.reason = absl::StrCat(
      Named("node", nodes), nodes.size() == 1 ? " runs" : " run",
      " one user's jobs at a time, and ",
      jobs.empty() ? "another user's job is still storing its files there"
                   : absl::StrCat("another user has ", Named("job", blockers.job_ids), " there"));
  return blockers;
}

std::optional<Blockers> Holders(const State& state, const Shape& shape,
                                const std::vector<Share>& shares) {
  std::vector<std::string> nodes;
  std::set<int64_t> jobs;
  std::set<std::string_view> lacking;
  for (const Share& share : shares) {
    const Node& node = state.fleet.nodes()[share.node];
    const HostResources wanted = HostResourcesOf(shape, share.ranks, node.total);
    for (const auto& [name, amount] : kResources) {
      if (wanted.*amount == 0 || wanted.*amount <= node.free.*amount) continue;
      lacking.insert(name);
      if (nodes.empty() || nodes.back() != node.name) nodes.push_back(node.name);
      for (const int64_t sequence : state.running.On(share.node)) {
        if (PerRank(*state.running.Find(sequence)->shape).*amount > 0) jobs.insert(sequence);
      }
    }
  }
  if (jobs.empty()) return std::nullopt;
  Blockers blockers = {IdsOf(state.running, jobs)};
  blockers.reason =
      absl::StrCat(Named("job", blockers.job_ids), jobs.size() == 1 ? " holds the " : " hold the ",
                   absl::StrJoin(lacking, " and "), " that it needs on ", Named("node", nodes));
  return blockers;
}

}  // namespace

std::optional<Blockers> FindBlockers(const State& state, const Job& job, Placer& placer,
                                     const Option& option) {
  if (!job.shape->wants_host() && !state.fleet.has_one_user_nodes()) return std::nullopt;
  const std::vector<Share> shares =
      SharesButForOthers(FleetView::AsItIs(state.fleet), placer, option);
  if (auto others = OtherUsers(state, job.info.user, shares)) return others;
  return Holders(state, *job.shape, shares);
}

}  // namespace muster::scheduler
