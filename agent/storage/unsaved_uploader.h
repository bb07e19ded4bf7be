#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "absl/time/time.h"
#include "agent/attempt/recovery.h"
#include "agent/environment/accounts/accounts.h"
#include "agent/environment/confinement/confiner.h"
#include "common/os/signals.h"
#include "grpcpp/channel.h"

namespace muster {

// Delivers the folders under unsaved/ to the coordinator, on a thread of its own. One that nobody
// wants any more goes once it is older than the retention. Thread-safe.
class UnsavedUploader {
 public:
  // `accounts` and `confiner` must outlive this object. It does nothing before the first Notify.
  UnsavedUploader(std::shared_ptr<grpc::Channel> channel, const Accounts& accounts,
                  Confiner& confiner, absl::Duration retention);
  ~UnsavedUploader();

  // There may be a new folder.
  void Notify() {
    ++notices_;
    wakeup_.Notify();
  }
  // Whether it has delivered all that the coordinator wants and can take.
  bool IsIdle() const { return settled_notices_ == notices_; }

 private:
  void Run();
  // Returns whether the folder may be deleted for its age.
  absl::StatusOr<bool> Deliver(const Launched& unsaved);
  absl::StatusOr<v1::DeliverFilesResponse> CallDeliverFiles(const std::string& attempt_id,
                                                            const std::string& tree) const;

  const std::shared_ptr<grpc::Channel> channel_;
  const Accounts& accounts_;
  Confiner& confiner_;
  const absl::Duration retention_;
  Wakeup wakeup_;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<int64_t> notices_ = 0;
  std::atomic<int64_t> settled_notices_ = 0;
  std::thread thread_;
};

}  // namespace muster
