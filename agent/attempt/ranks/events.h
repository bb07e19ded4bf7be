// The JSON lines that a job appends to its events file.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "common/jobs/events.h"
#include "common/os/files.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// What a node's ranks have said on saving after a failure.
struct RescueEvents {
  bool is_settled() const { return !outcome.path().empty() || !outcome.objection().empty(); }

  bool is_followed = false;  // They have said anything at all.
  std::set<int> keepers;     // The ranks that hold all that the training needs to go on.
  std::optional<int> saver;
  v1::Rescue outcome;
};

class EventReader {
 public:
  struct Announced {
    int64_t number;  // Counts the file's announcements, so a later agent finds the same one.
    v1::Announcement checkpoint;
  };
  using Condition = Event::Condition;

  // As LocateCheckpoint.
  using Locator = std::function<std::optional<v1::Announcement>(const std::string& path)>;

  EventReader(fs::path file, Locator locate, std::vector<std::string> secrets = {})
      : file_(std::move(file)), locate_(std::move(locate)), secrets_(std::move(secrets)) {}

  // Takes in some of what was appended since the last call. Returns whether there may be more.
  bool ReadMore();
  // Takes in a last line that lacks its line end.
  void Finish();
  // An announcement that comes while steps are not finite waits for the next finite one, or this.
  void ReleaseHeldCheckpoint();

  // Each is given once: the newest progress, and the newest announcement.
  std::optional<v1::Progress> TakeProgress();
  std::optional<Announced> TakeAnnouncement() { return std::exchange(announced_, std::nullopt); }
  // The newest 4096.
  std::deque<Event::Work> TakeWork() { return std::exchange(work_, {}); }

  int64_t lines() const { return line_number_; }
  // How often the step has changed.
  int64_t steps() const { return steps_; }
  // A job that counts from 0, or reports every tenth step, may never name the total.
  bool is_past_last_step() const {
    return progress_.total_steps() > 0 && progress_.step() + stride_ >= progress_.total_steps();
  }
  bool overflow() const { return overflow_; }
  // From when on files may hold the damage of an overflow, or of steps that may lead to one.
  std::optional<absl::Time> spoilt_since() const { return spoilt_since_; }
  // Whether the hook saves and resumes for the script.
  bool resumes() const { return resumes_; }
  const RescueEvents& rescue() const { return rescue_; }
  // The first finding that holds on this condition; else null.
  const v1::Finding* FindingOn(Condition when) const;
  // By rank, as in RankReport.
  const std::map<int, std::string>& lone_trainings() const { return lone_trainings_; }
  // Set once a launcher has started.
  std::optional<int> launcher_restarts() const { return launcher_restarts_; }
  // The job's own, and one about the first line that made no sense.
  const std::vector<std::string>& warnings() const { return warnings_; }
  // What to add to the reason if the ranks fail; may be empty.
  const std::string& hint() const { return hint_; }

 private:
  void TakeLine(std::string_view line);
  void TakeHookEvent(const Event& event);
  void TakeRescue(const Event::Rescue& event);
  void TakeCheckpoint(const std::string& path);
  std::optional<v1::Announcement> Locate(const std::string& path);
  void Complain(std::string_view problem);
  void Warn(const std::string& warning);

  const fs::path file_;
  const Locator locate_;
  const std::vector<std::string> secrets_;
  int64_t offset_ = 0;
  int64_t line_number_ = 0;
  std::string partial_line_;
  v1::Progress progress_;
  bool progress_is_new_ = false;
  int64_t steps_ = 0;
  int64_t stride_ = 0;  // From the step before the last to the last.
  std::deque<Event::Work> work_;
  int64_t announcements_ = 0;
  std::optional<Announced> announced_;
  std::optional<absl::Time> spoilt_since_;
  RescueEvents rescue_;
  bool resumes_ = false;
  bool overflow_ = false;
  bool is_finite_ = true;
  std::optional<std::string> held_checkpoint_;
  std::map<Condition, v1::Finding> findings_;
  std::map<int, std::string> lone_trainings_;
  std::optional<int> launcher_restarts_;
  bool has_complained_ = false;
  std::vector<std::string> warnings_;
  std::string hint_;
};

}  // namespace muster
