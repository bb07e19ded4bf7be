// What a job's spec says about how its processes are started.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "common/files/tree.h"
#include "common/jobs/states.h"
#include "muster/v1/job.pb.h"

namespace muster {

enum class LaunchMode { kUnset, kPerGpu, kPerNode, kSingle };
template <>
inline constexpr auto kApiWords<LaunchMode> =
    std::to_array<std::string_view>({"per-gpu", "per-node", "single"});
inline LaunchMode LaunchModeOf(const v1::JobSpec& spec) {
  return FromName<LaunchMode>(spec.launch());
}

enum class GuardMode { kUnset, kSteer, kWarn, kEnforce, kOff };
template <>
inline constexpr auto kApiWords<GuardMode> =
    std::to_array<std::string_view>({"steer", "warn", "enforce", "off"});
inline GuardMode GuardModeOf(const v1::JobSpec& spec) {
  return FromName<GuardMode>(spec.precision_guard());
}

enum class Repick { kUnset, kNever, kOnRestart, kWhenBetter };
template <>
inline constexpr auto kApiWords<Repick> =
    std::to_array<std::string_view>({"never", "on_restart", "when_better"});
inline Repick RepickOf(const v1::JobSpec& spec) { return FromName<Repick>(spec.repick()); }

// Whether Muster starts every rank itself, and not just one process on each node.
inline bool StartsEachRank(const v1::JobSpec& spec) {
  return LaunchModeOf(spec) != LaunchMode::kPerNode && LaunchModeOf(spec) != LaunchMode::kSingle;
}

inline bool NamesPythonByPath(const v1::JobSpec& spec) {
  return spec.python_env().find('/') != std::string::npos;
}

// Whether the ranks' Python is none of those that the nodes have described.
inline bool BringsOwnPython(const v1::JobSpec& spec) {
  return !spec.setup().empty() || !spec.image().empty() || NamesPythonByPath(spec);
}

// For a path in the workdir.
inline bool IsInInputs(const v1::JobSpec& spec, std::string_view path) {
  return std::ranges::any_of(spec.inputs(),
                             [&](const v1::Input& input) { return IsUnder(path, input.path()); });
}

// Whether the ranks' Python gets the hook, which guards the precision, saves checkpoints and finds
// the launch mode. Only `precision_guard: off` does without it, and so without automatic
// checkpoints.
inline bool NeedsPythonHook(const v1::JobSpec& spec) {
  const v1::Resources& asked = spec.resources();
  const bool may_relaunch = spec.script_findings().default_launch() &&
                            std::max({asked.gpus(), asked.procs(), asked.nodes()}) > 1;
  return !spec.has_trainer() &&
         (GuardModeOf(spec) != GuardMode::kOff || may_relaunch || !spec.checkpoint_dir().empty() ||
          LaunchModeOf(spec) == LaunchMode::kPerNode);
}

// The absolute paths that each of the job's nodes must have, sorted.
inline std::vector<std::string> PathsNeededBy(const v1::JobSpec& spec) {
  std::vector<std::string> paths(spec.mounts().begin(), spec.mounts().end());
  for (const v1::Input& input : spec.inputs()) {
    if (!input.source().empty()) paths.push_back(input.source());
  }
  const bool may_be_made_later = !spec.image().empty() || !spec.setup().empty();
  if (spec.python_env().starts_with('/') && !may_be_made_later) paths.push_back(spec.python_env());
  if (spec.image().starts_with('/')) paths.push_back(spec.image());
  if (const std::string& saves = spec.checkpoint_dir(); saves.starts_with('/')) {
    // The agent makes the folder itself, but not at the top, where no shared disk would hold it.
    const size_t slash = saves.rfind('/', saves.find_last_not_of('/'));
    paths.push_back(slash > 0 ? saves.substr(0, slash) : saves);
  }
  for (const std::string* path : {&spec.trainer().model(), &spec.trainer().data()}) {
    if (path->starts_with('/')) paths.push_back(*path);
  }
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());
  return paths;
}

}  // namespace muster
