#include "coordinator/core/spec/scheduling.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/time.h"
#include "common/text/names.h"

namespace muster {
namespace {

constexpr absl::Duration kMaxTimer = absl::Hours(365 * 24);

std::optional<SpecProblem> FindTimerProblem(const v1::JobSpec& spec) {
  struct Timer {
    const char* field;
    bool is_set;
    bool is_never;
    absl::Duration value;
    int min_seconds;
  };
  const Timer timers[] = {
      {"time_limit", spec.has_time_limit(), false, FromProto(spec.time_limit()), 1},
      {"fallback_after", spec.has_fallback_after(), spec.never_fall_back(),
       FromProto(spec.fallback_after()), 0},
      {"hang_timeout", spec.has_hang_timeout(), spec.never_hung(), FromProto(spec.hang_timeout()),
       1},
  };
  for (const Timer& timer : timers) {
    if (!timer.is_set) continue;
    if (timer.is_never) return {{timer.field, "must be a duration or `never`, not both"}};
    if (timer.value < absl::Seconds(timer.min_seconds) || timer.value > kMaxTimer) {
      return {
          {timer.field, absl::StrCat("must be from ", timer.min_seconds, "s to 365d, or `never`")}};
    }
  }
  return std::nullopt;
}

std::optional<SpecProblem> FindElasticProblem(const v1::JobSpec& spec) {
  const v1::Resources& resources = spec.resources();
  const int min = resources.min_gpus();
  if (min == 0) return std::nullopt;
  if (min < 0 || min > resources.gpus()) {
    return {{"resources.gpus", absl::StrCat("has a `min` of ", min,
                                            ", which must be from 1 to its "
                                            "`max` of ",
                                            resources.gpus())}};
  }
  if (spec.launch() == "single" && min < resources.gpus()) {
    return {{"launch",
             "is `single`, one process that cannot change its size; give `resources.gpus` as one "
             "number"}};
  }
  if (resources.nodes() > min) {
    return {{"resources.nodes", absl::StrCat("is more than the `min` of ", min,
                                             " GPUs; raise that, or remove `nodes`")}};
  }
  if (resources.nodes() > 0 && !resources.uneven() && min % resources.nodes() != 0) {
    return {{"resources.nodes",
             absl::StrCat("does not divide the `min` of ", min,
                          " GPUs; change one of them, or set `resources.uneven: true`")}};
  }
  return std::nullopt;
}

}  // namespace

std::optional<SpecProblem> FindSchedulingProblem(const v1::JobSpec& spec) {
  if (!spec.queue().empty() && !IsValidName(spec.queue())) {
    return {{"queue", absl::StrCat("must be a queue's name, of ", kNameRule,
                                   "; `muster queues` lists them")}};
  }
  if (auto problem = FindTimerProblem(spec)) return problem;
  return FindElasticProblem(spec);
}

}  // namespace muster
