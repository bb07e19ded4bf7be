#include "agent/attempt/log_shipper.h"

#include <utility>

#include "agent/attempt/masking.h"
#include "agent/attempt/retry.h"
#include "common/jobs/events.h"
#include "common/os/path_jail.h"
#include "common/rpc/channel.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"

namespace muster {

LogShipper::LogShipper(const std::shared_ptr<grpc::Channel>& channel, fs::path log, Kind kind,
                       TransferOptions options, std::vector<std::string> secrets)
    : stub_(v1::AgentService::NewStub(channel)),
      log_(std::move(log)),
      kind_(kind),
      options_(std::move(options)),
      secrets_(std::move(secrets)),
      thread_([this, jail = CurrentJail()] {
        const ScopedJail jailed(jail);
        Run();
      }) {}

absl::Status LogShipper::Finish() {
  is_complete_ = true;
  Notify();
  if (thread_.joinable()) thread_.join();
  return status_;
}

void LogShipper::Run() {
  for (;;) {
    wakeup_.Clear();
    const bool is_last_round = is_complete_;
    status_ = ShipAvailable(is_last_round);
    if (IsRetryable(status_) && options_.should_retry(status_)) continue;
    if (is_last_round) return;
    // Any other failure is tried again when there is more to send.
    WaitForAny({wakeup_.fd()});
  }
}

absl::Status LogShipper::ShipAvailable(bool is_last_round) {
  const int64_t limit = kind_ == Kind::kEvents ? kMaxStoredEventBytes : INT64_MAX;
  // A coordinator that was restored has less than it acknowledged, and says so when next asked.
  bool must_ask = is_last_round && offset_ > 0;
  while (std::exchange(must_ask, false) || offset_ < std::min(FileSize(log_), limit)) {
    v1::AppendLogRequest request;
    request.set_events(kind_ == Kind::kEvents);
    request.set_attempt_id(options_.attempt_id);
    request.set_offset(offset_);
    ASSIGN_OR_RETURN(const Fd file, OpenFile(log_, O_RDONLY));
    ASSIGN_OR_RETURN(std::string data, ReadAt(file, offset_, kMiB, log_));
    if (!secrets_.empty()) {
      // Whole lines, or a secret could be cut in two.
      const size_t whole = data.rfind('\n') + 1;
      if (whole == 0 && !is_last_round && std::ssize(data) < kMiB) break;
      if (whole > 0) data.resize(whole);
      data = MaskedEventLines(std::move(data), secrets_);
    }
    request.set_data(std::move(data));
    grpc::ClientContext context;
    SetTimeout(context, absl::Minutes(1));
    v1::AppendLogResponse response;
    RETURN_IF_ERROR(FromGrpc(stub_->AppendLog(&context, request, &response)));
    offset_ = response.size_bytes();
    RETURN_IF_ERROR(options_.count(std::ssize(request.data())));
  }
  return absl::OkStatus();
}

}  // namespace muster
