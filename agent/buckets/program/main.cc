// muster-s3 talks to a job's store for the agent, as the job's account. It opens none of the job's
// files: its settings and all content pass through its standard input and output.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "absl/time/clock.h"
#include "agent/buckets/program/reads.h"
#include "agent/buckets/program/writer.h"

namespace muster::buckets {
namespace {

// For deleting the parts of unfinished uploads.
constexpr absl::Duration kTimeAfterHangUp = absl::Seconds(5);

absl::Status Serve(const BucketRequest& request, Connection& connection, Writer& writer) {
  switch (request.action()) {
    case store::v1::BUCKET_ACTION_CONNECT:
      return connection.Open(request);
    case store::v1::BUCKET_ACTION_LIST:
      return List(connection, request);
    case store::v1::BUCKET_ACTION_HEAD:
      return Head(connection, request);
    case store::v1::BUCKET_ACTION_PEEK:
      return Peek(connection, request);
    case store::v1::BUCKET_ACTION_GET:
      return Get(connection, request);
    case store::v1::BUCKET_ACTION_PROBE:
      return writer.Probe(request);
    case store::v1::BUCKET_ACTION_PUT:
      return writer.Put(request);
    case store::v1::BUCKET_ACTION_FLUSH:
      return writer.Flush();
    default:
      return absl::InternalError("muster-s3 is of another release than the agent");
  }
}

[[noreturn]] void Run() {
  std::signal(SIGPIPE, SIG_IGN);
  // The machine's own credentials and settings are not the job's.
  ::setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
  ::setenv("AWS_CONFIG_FILE", "/dev/null", 1);
  ::setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
  const s3::Sdk sdk;
  Channel channel;
  Workers workers;
  Connection connection(channel, workers);
  Writer writer(connection);
  std::thread([&] {
    Channel::AwaitHangUp();
    workers.Cancel();
    absl::SleepFor(kTimeAfterHangUp);
    std::_Exit(1);
  }).detach();

  BucketRequest request;
  for (std::string data; Channel::Receive(request, data);) {
    const absl::Status status = Serve(request, connection, writer);
    const bool is_put = request.action() == store::v1::BUCKET_ACTION_PUT;
    if (is_put && status.ok()) continue;
    BucketReply last;
    last.set_is_last(true);
    last.set_error_code(status.raw_code());
    last.set_error(status.message());
    channel.Send(last);
    if (is_put) break;  // The rest of the object is still in the pipe.
  }
  workers.Cancel();
  writer.Flush().IgnoreError();
  std::_Exit(0);
}

}  // namespace
}  // namespace muster::buckets

int main(int argc, char** /*argv*/) {
  if (argc > 1 || ::isatty(STDIN_FILENO) != 0) {
    std::cerr << "muster-s3 is started by muster-agent, for jobs with s3:// in `inputs` or "
                 "`outputs_to`\n";
    return 2;
  }
  muster::buckets::Run();
}
