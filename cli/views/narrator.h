#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/terminal/display.h"

namespace muster::cli {

// Lets a remark pass when its words change, and when only its figures do, now and then.
class NewsFilter {
 public:
  explicit NewsFilter(absl::Duration interval) : interval_(interval) {}

  bool IsNews(const std::string& remark);
  void Forget() { last_.clear(); }

 private:
  const absl::Duration interval_;
  std::string last_;
  absl::Time time_;
};

inline constexpr absl::Duration kWaitRemarkInterval = absl::Minutes(5);

// Says each thing that happens to a job once.
class Narrator {
 public:
  // One of several names its job in every remark, and leaves waits and preparations unsaid.
  explicit Narrator(Display& display, bool is_one_of_several = false)
      : display_(display), is_one_of_several_(is_one_of_several) {}

  void Tell(const v1::Job& job);

 private:
  void TellAttempt(const v1::Job& job, const v1::Attempt& attempt);
  void TellIfTakenBack(const v1::Job& job);
  std::string About(const v1::Job& job) const;

  Display& display_;
  const bool is_one_of_several_;
  int started_ = 0;
  int ended_ = 0;
  bool was_interrupted_ = false;  // The last attempt that has ended.
  std::set<std::string> warnings_;
  NewsFilter wait_{kWaitRemarkInterval};
  NewsFilter activity_{absl::Seconds(10)};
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
  NewsFilter wait_{kWaitRemarkInterval};
};

}  // namespace muster::cli
