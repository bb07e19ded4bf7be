// Wakes the calls that follow a job. Thread-safe.
#pragma once

#include <map>
#include <string>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace muster {

class JobSignals {
 public:
  enum class Topic { kState, kStateAndLogs };

  // Subscribe before reading the job, and no change is missed.
  class Subscription {
   public:
    Subscription(JobSignals& signals, const std::string& job_id, Topic topic);
    Subscription(const Subscription&) = delete;
    ~Subscription();

    // Waits for a change since the last call, or the timeout. False once the signals are closed.
    bool Wait(absl::Duration timeout);

   private:
    friend class JobSignals;

    JobSignals& signals_;
    const Topic topic_;
    std::multimap<std::string, Subscription*>::iterator entry_;
    absl::CondVar wake_;
    bool changed_ = false;
  };

  void StateChanged(const std::string& job_id) { Notify(job_id, false); }
  void LogGrew(const std::string& job_id) { Notify(job_id, true); }
  void Close();

 private:
  void Notify(const std::string& job_id, bool only_logs);

  absl::Mutex mutex_;
  std::multimap<std::string, Subscription*> subscriptions_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace muster
