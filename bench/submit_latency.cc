// Prints, a line for each job, the milliseconds from the call of Client::Submit until the job's
// own process read the clock. The cluster must be on this machine.
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/status/macros.h"
#include "sdk/cpp/client.h"

namespace muster {
namespace {

absl::StatusOr<absl::Duration> MeasureOne(const Client& client) {
  v1::JobSpec spec;
  spec.mutable_command()->add_args("date");
  spec.mutable_command()->add_args("+%s%N");
  const absl::Time called = absl::Now();
  ASSIGN_OR_RETURN(const v1::SubmitJobResponse submitted, client.Submit(spec));
  v1::ReadLogsRequest request;
  request.set_job(submitted.job().id());
  request.set_follow(true);
  std::string output;
  RETURN_IF_ERROR(
      client.ReadLogs(request, [&](const v1::LogChunk& chunk) { output += chunk.data(); }));
  int64_t started_nanos = 0;
  if (!absl::SimpleAtoi(output, &started_nanos))
    return absl::InternalError("the job said: " + output);
  return absl::FromUnixNanos(started_nanos) - called;
}

absl::Status Measure(int jobs) {
  ASSIGN_OR_RETURN(const Client client, Client::FromConfig());
  RETURN_IF_ERROR(client.ListNodes().status());  // Opens the connection.
  for (int i = 0; i < jobs; ++i) {
    absl::SleepFor(absl::Milliseconds(20));  // So that the cluster is idle again.
    ASSIGN_OR_RETURN(const absl::Duration latency, MeasureOne(client));
    std::cout << absl::ToDoubleMilliseconds(latency) << "\n";
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  int jobs = 0;
  const absl::Status status = argc == 2 && absl::SimpleAtoi(argv[1], &jobs)
                                  ? muster::Measure(jobs)
                                  : absl::InvalidArgumentError("usage: submit_latency JOBS");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
