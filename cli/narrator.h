#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/display.h"

namespace muster::cli {

// Says each thing that happens to a job once.
class Narrator {
 public:
  // One of several names its job in every remark, and leaves waits and preparations unsaid.
  explicit Narrator(Display& display, bool is_one_of_several = false)
      : display_(display), is_one_of_several_(is_one_of_several) {}

  void Tell(const v1::Job& job);

 private:
  void TellAttempt(const v1::Job& job, const v1::Attempt& attempt);
  void TellPreparation(const std::string& activity);

  Display& display_;
  const bool is_one_of_several_;
  int started_ = 0;
  int ended_ = 0;
  std::set<std::string> warnings_;
  std::string waiting_for_;
  std::string activity_;
  absl::Time activity_time_;
};

// The same for the starts, warnings and ends of a sweep's jobs.
class SweepNarrator {
 public:
  explicit SweepNarrator(Display& display) : display_(display) {}

  void Tell(const std::vector<v1::Job>& jobs);

 private:
  Display& display_;
  std::map<std::string, Narrator> narrators_;
  std::set<std::string> ended_;
  std::string waiting_for_;
};

}  // namespace muster::cli
