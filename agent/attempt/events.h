// The JSON lines that a job appends to its events file.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/jobs/events.h"
#include "common/os/files.h"
#include "muster/v1/job.pb.h"

namespace muster {

class EventReader {
 public:
  struct Announced {
    int64_t sequence;  // Counts the file's announcements, so a later agent finds the same number.
    std::string path;  // Relative to the checkpoint folder.
  };

  EventReader(fs::path file, fs::path checkpoint_folder, std::vector<std::string> secrets = {})
      : file_(std::move(file)),
        checkpoint_folder_(std::move(checkpoint_folder)),
        secrets_(std::move(secrets)) {}

  // Takes in some of what was appended since the last call. Returns whether there may be more.
  bool ReadMore();
  // Takes in a last line that lacks its line end.
  void Finish();
  // An announcement that comes while steps are not finite waits for the next finite one, or this.
  void ReleaseHeldCheckpoint();

  // Each is given once: the newest progress, and the newest two announcements, in order.
  std::optional<v1::Progress> TakeProgress();
  std::vector<Announced> TakeAnnouncements() { return std::exchange(announced_, {}); }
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
  // The first finding with this `when`, as in Event::Finding; else null.
  const v1::Finding* FindingOn(const std::string& when) const;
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
  void TakeCheckpoint(const std::string& path);
  void Complain(std::string_view problem);
  void Warn(const std::string& warning);

  const fs::path file_;
  const fs::path checkpoint_folder_;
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
  std::vector<Announced> announced_;
  bool overflow_ = false;
  bool is_finite_ = true;
  std::optional<std::string> held_checkpoint_;
  std::map<std::string, v1::Finding> findings_;
  std::map<int, std::string> lone_trainings_;
  std::optional<int> launcher_restarts_;
  bool has_complained_ = false;
  std::vector<std::string> warnings_;
  std::string hint_;
};

}  // namespace muster
