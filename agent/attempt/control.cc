#include "agent/attempt/control.h"

#include "agent/attempt/masking.h"
#include "agent/environment/confinement/sandbox.h"
#include "common/jobs/root_cause.h"

namespace muster {

AttemptControl::AttemptControl(const v1::Assignment& assignment, bool is_adopted, Wakeup& changed,
                               std::optional<supervisor::Confinement::Way> confinement)
    : changed_(changed),
      confinement_(confinement),
      assignment_(std::make_shared<v1::Assignment>(assignment)),
      assignment_is_fresh_(!is_adopted) {}

void AttemptControl::Update(const v1::Assignment& assignment) {
  const absl::MutexLock lock(mutex_);
  assignment_ = std::make_shared<v1::Assignment>(assignment);
  assignment_is_fresh_ = true;
  wakeup_.Notify();
}

void AttemptControl::Stop(v1::StopMode mode) {
  const absl::MutexLock lock(mutex_);
  own_stop_ = std::max(own_stop_, mode);
  wakeup_.Notify();
}

void AttemptControl::Evict(const std::string& why) {
  const absl::MutexLock lock(mutex_);
  if (report_.phase() >= v1::ATTEMPT_PHASE_ENDED) return;
  eviction_ = why;
  own_stop_ = v1::STOP_MODE_KILL;
  wakeup_.Notify();
}

void AttemptControl::Dismiss(bool reports_were_heard) {
  const absl::MutexLock lock(mutex_);
  if (IsDismissed()) return;
  was_save_acknowledged_ = reports_were_heard && report_.phase() == v1::ATTEMPT_PHASE_SAVED;
  own_stop_ = v1::STOP_MODE_KILL;
  dismissed_.Notify();
  wakeup_.Notify();
}

v1::AttemptReport AttemptControl::Report() const {
  const absl::MutexLock lock(mutex_);
  v1::AttemptReport report = report_;
  report.set_saving_bytes(transferred_bytes_);
  if (progress_) *report.mutable_progress() = *progress_;
  return report;
}

std::vector<std::string> AttemptControl::AssignedDevices() const {
  const absl::MutexLock lock(mutex_);
  if (IsDismissed() || !assignment_is_fresh_ || report_.phase() >= v1::ATTEMPT_PHASE_ENDED)
    return {};
  return {assignment_->share().device_ids().begin(), assignment_->share().device_ids().end()};
}

std::shared_ptr<const v1::Assignment> AttemptControl::assignment() const {
  const absl::MutexLock lock(mutex_);
  return assignment_;
}

v1::StopMode AttemptControl::WantedStop() const {
  const absl::MutexLock lock(mutex_);
  return std::max(own_stop_, assignment_->stop());
}

absl::Status AttemptControl::CheckNotStopped() const {
  return WantedStop() == v1::STOP_MODE_UNSPECIFIED ? absl::OkStatus() : absl::CancelledError();
}

bool AttemptControl::WasSaveAcknowledged() const {
  const absl::MutexLock lock(mutex_);
  return was_save_acknowledged_;
}

void AttemptControl::Wait(absl::Duration timeout, int also_fd) {
  WaitForAny({wakeup_.fd(), also_fd}, timeout);
  wakeup_.Clear();
}

void AttemptControl::Publish(v1::AttemptReport& draft, const std::vector<std::string>& secrets) {
  const absl::MutexLock lock(mutex_);
  if (!eviction_.empty() && draft.signalled()) {
    SetFailure(MakeCause(CauseKind::kDiskFull, eviction_,
                         "write less, or reserve the room with `resources.disk`"),
               /*interrupted=*/false, draft);
  }
  std::string serialized = draft.SerializeAsString();
  if (serialized == last_draft_) return;
  last_draft_ = std::move(serialized);
  report_ = draft;
  MaskReport(secrets, report_);
  if (confinement_ && report_.has_cause())
    ExplainConfinement(*confinement_, *report_.mutable_cause());
  changed_.Notify();
}

void AttemptControl::PublishProgress(v1::Progress progress) {
  const absl::MutexLock lock(mutex_);
  progress_ = std::move(progress);
  changed_.Notify();
}

bool AttemptControl::ShouldGiveUpTransfers() const {
  const bool is_stopping = !CheckNotStopped().ok();
  const absl::MutexLock lock(mutex_);
  return IsDismissed() || (is_stopping && report_.phase() < v1::ATTEMPT_PHASE_RUNNING);
}

TransferOptions AttemptControl::MakeTransferOptions() {
  return {.should_retry =
              [this](const absl::Status& /*failure*/) {
                dismissed_.WaitForNotificationWithTimeout(absl::Milliseconds(250));
                return !ShouldGiveUpTransfers();
              },
          .count =
              [this](int64_t bytes) {
                transferred_bytes_ += bytes;
                return ShouldGiveUpTransfers() ? absl::AbortedError("the attempt is over")
                                               : absl::OkStatus();
              },
          .attempt_id = assignment()->attempt_id()};
}

void SetFailure(v1::RootCause cause, bool interrupted, v1::AttemptReport& report) {
  v1::Failure& failure = *report.mutable_failure();
  failure.set_message(cause.message());
  failure.set_exit_code(1);
  failure.clear_rank();
  failure.set_interrupted(interrupted);
  *report.mutable_cause() = std::move(cause);
}

}  // namespace muster
