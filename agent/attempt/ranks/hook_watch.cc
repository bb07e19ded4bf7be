#include "agent/attempt/ranks/hook_watch.h"

#include "absl/strings/match.h"
#include "agent/hook/hook.h"
#include "agent/supervisor/process_tree.h"

namespace muster {
namespace {

// Most scripts import torch at once, so the looks thin out as the attempt ages.
constexpr absl::Duration kShortestPause = absl::Milliseconds(500);
constexpr absl::Duration kLongestPause = absl::Seconds(15);

bool LinksTo(const fs::path& link, std::string_view part) {
  std::error_code error;
  return absl::StrContains(fs::read_symlink(link, error).native(), part);
}

bool HasHook(pid_t id) {
  return std::ranges::any_of(ListFolder(absl::StrCat("/proc/", id, "/fd")),
                             [](const fs::path& link) { return LinksTo(link, kStackDumpName); });
}

bool HasTorch(pid_t id) {
  return absl::StrContains(supervisor::ReadProcFile(id, "maps"), "libtorch_python");
}

}  // namespace

bool HookWatch::IsMissing(absl::Time now) {
  const absl::Duration pause = std::clamp((now - start_) / 20, kShortestPause, kLongestPause);
  if (is_missing_ || now - last_look_ < pause) return is_missing_;
  last_look_ = now;
  std::vector<pid_t> hooked;
  std::vector<pid_t> bare;
  for (const pid_t id : supervisor::WithRankMark(mark_)) {
    if (!LinksTo(absl::StrCat("/proc/", id, "/exe"), "python")) continue;
    (HasHook(id) ? hooked : bare).push_back(id);
  }
  // One that has just exited has no descriptors, but by then no memory either. A script with the
  // hook may start helpers in an environment of their own.
  is_missing_ = std::ranges::any_of(bare, HasTorch) && std::ranges::none_of(hooked, HasTorch);
  return is_missing_;
}

}  // namespace muster
