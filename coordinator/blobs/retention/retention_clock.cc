// The file has a heading, and then the time in seconds since 1970.
#include "coordinator/blobs/retention/retention_clock.h"

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster {
namespace {

constexpr std::string_view kClockHeading = "muster retention clock 1\n";
constexpr absl::Duration kLongestBelievedGap = absl::Hours(24);
constexpr absl::Duration kSaveInterval = absl::Minutes(10);
constexpr int kCatchUpSpeed = 2;

std::optional<absl::Time> LoadTime(const fs::path& file) {
  const std::string content = ReadFile(file, kKiB).value_or("");
  std::string_view text = content;
  int64_t seconds = 0;
  if (!absl::ConsumePrefix(&text, kClockHeading) || !absl::SimpleAtoi(text, &seconds)) {
    return std::nullopt;
  }
  return absl::FromUnixSeconds(seconds);
}

// After an upgrade or a restore, the store says when it was last in use.
std::optional<absl::Time> NewestRecordTime(Store& store) {
  std::optional<absl::Time> newest;
  const auto add = [&](absl::Time time) { newest = std::max(newest.value_or(time), time); };
  const auto add_entry = [&](int64_t /*sequence*/, const AuditEntry& entry) { add(entry.time); };
  const auto add_job = [&](const JobRecord& job) {
    add(FromProto(IsFinal(job) ? job.end_time() : job.submit_time()));
    return false;
  };
  store.VisitAudit("", INT64_MAX, 1, add_entry).IgnoreError();
  store.VisitJobs({}, add_job).IgnoreError();
  return newest;
}

}  // namespace

RetentionClock::RetentionClock(Engine& engine, fs::path file, StateMirror& mirror)
    : engine_(engine), file_(std::move(file)), mirror_(mirror), last_look_(engine.Now()) {
  std::optional<absl::Time> last = LoadTime(file_);
  if (!last) last = engine_.Read([](EngineState& state) { return NewestRecordTime(state.store); });
  reached_ = last.value_or(last_look_);
  const absl::Duration gap = last_look_ - reached_;
  if (gap <= kLongestBelievedGap) reached_ = std::max(reached_, last_look_);
  LOG_IF(WARNING, gap > kLongestBelievedGap)
      << "the clock is " << Count((gap + absl::Hours(12)) / absl::Hours(24), "day")
      << " past this cluster's last known time; in case it is wrong, jobs and records age by that "
         "much only gradually";
  Save();
}

absl::StatusOr<absl::Time> RetentionClock::Now() {
  // The engine keeps a wrong time for the whole term, even if the clock is set right.
  ASSIGN_OR_RETURN(const absl::Time stores,
                   engine_.Read([](EngineState& state) { return state.store.database().Now(); }));
  const absl::Time engines = engine_.Now();
  const absl::Time now = std::min(stores, engines);
  const absl::Duration passed = engines - std::exchange(last_look_, engines);
  reached_ = std::max(reached_, std::min(now, reached_ + kCatchUpSpeed * passed));
  if (reached_ >= saved_ + kSaveInterval) Save();
  return std::min(reached_, now);
}

void RetentionClock::Save() {
  const std::string text = absl::StrCat(kClockHeading, absl::ToUnixSeconds(reached_), "\n");
  if (WritePrivateFile(file_, text).ok() && mirror_.Save(file_).ok()) saved_ = reached_;
}

}  // namespace muster
