#include "cli/connection.h"

#include <atomic>

#include "absl/time/clock.h"
#include "cli/terminal/terminal.h"
#include "common/text/printable.h"

namespace muster::cli {

absl::StatusOr<Client> ClusterConfig::Connect(absl::Duration patience) const {
  const auto say_once_in_a_while = [] {
    static std::atomic<int64_t> last_seconds = 0;  // Several streams notice the same loss.
    const int64_t now = absl::ToUnixSeconds(absl::Now());
    if (now - last_seconds.exchange(now) < 5) return;
    Say("the coordinator is away; jobs go on, and this command waits for it");
  };
  return Client::FromConfig(file, {.reconnect_patience = patience,
                                   .on_connection_lost = say_once_in_a_while,
                                   .warn = [](const std::string& text) { Say(text); }});
}

absl::StatusOr<Connection> ClusterConfig::CheckedConnection() const {
  ASSIGN_OR_RETURN(const Client client, Connect());
  RETURN_IF_ERROR(client.ListQueues().status());
  return LoadConnection(file.empty() ? DefaultConfigFile().value_or("") : fs::path(file));
}

absl::Status ExplainLoss(const grpc::Status& ending, std::string_view consequence) {
  absl::Status status = FromGrpc(ending);
  if (!IsTransient(status)) return status;
  return absl::UnavailableError(
      absl::StrCat("lost the coordinator (", status.message(), "); ", consequence));
}

v1::Audience ThisUser() {
  constexpr absl::Duration kYear = absl::Hours(365 * 24);
  const absl::TimeZone zone = absl::LocalTimeZone();
  const absl::Time now = absl::Now();
  v1::Audience audience;
  absl::TimeZone::CivilTransition next;
  for (absl::Time start = now - 5 * kYear; start < now + kYear; start = zone.At(next.to).trans) {
    v1::UtcOffset& offset = *audience.add_time_zone();
    offset.set_start(absl::ToUnixSeconds(start));
    offset.set_seconds(zone.At(start).offset);
    offset.set_name(Printable(zone.At(start).zone_abbr));
    if (!zone.NextTransition(start, &next)) break;
  }
  return audience;
}

absl::StatusOr<v1::Job> FindOneJob(const Client& client, const std::string& job) {
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(job));
  const v1::Job& first = jobs.front();
  if (!IsSweepOf(job, first)) return first;
  return absl::InvalidArgumentError(absl::StrCat(
      "this command takes one job, and ", job, " is a sweep; name one of its jobs, such as ",
      first.name(), ", which `muster status ", job, "` lists"));
}

absl::Status CheckNotCollected(const v1::Job& job) {
  if (!job.collected()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("the logs and metrics of ", Title(job),
                                         " have been deleted for their age or by `muster rm`; the "
                                         "coordinator's --retention says how long they stay"));
}

absl::StatusOr<v1::FollowJobResponse> AwaitEnding(const Client& client, const std::string& id,
                                                  absl::Duration timeout) {
  v1::FollowJobRequest request;
  request.set_job(id);
  request.set_quiet(true);
  return client.Follow(request, timeout);
}

}  // namespace muster::cli
