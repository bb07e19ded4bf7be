// Runs a job with this folder and a secret, talks to it through exec, and prints what it wrote.
#include <muster/client.h>
#include <muster/common/status/macros.h>
#include <muster/workdir.h>

#include <iostream>

namespace {

absl::Status LetItFinish(const muster::Client& client, const std::string& job) {
  muster::v1::ExecStart start;
  start.set_job(job);
  start.add_command("tee");
  start.add_command("go");
  ASSIGN_OR_RETURN(const auto session, client.Exec(start));
  muster::v1::ExecRequest input;
  input.set_input("from exec\n");
  session->Send(input);
  input.set_end_of_input(true);
  session->Send(input);
  // The job may end, and take the command along, before this has its exit code.
  session->Receive([](const auto& /*output*/) {}).IgnoreError();
  return absl::OkStatus();
}

absl::Status RunJob() {
  ASSIGN_OR_RETURN(const muster::Client client, muster::Client::FromConfig());
  RETURN_IF_ERROR(client.SetSecret("TOKEN", "from the SDK"));
  muster::v1::JobSpec spec;
  spec.add_secrets("TOKEN");
  spec.mutable_command()->set_shell(R"(
      echo "$(cat note) $TOKEN"; echo '{"loss": 0.5}' >> $MUSTER_EVENTS
      until [ -s go ]; do sleep 0.02; done; cat go)");
  RETURN_IF_ERROR(muster::AttachFiles(client, {.workdir = "."}, spec));
  ASSIGN_OR_RETURN(const auto submitted, client.Submit(spec));
  const std::string& id = submitted.job().id();

  muster::v1::ReadLogsRequest logs;
  logs.set_job(id);
  logs.set_follow(true);
  std::optional<absl::Status> told;
  RETURN_IF_ERROR(client.ReadLogs(logs, [&](const muster::v1::LogChunk& chunk) {
    std::cout << chunk.data();
    if (!told) told = LetItFinish(client, id);
  }));
  ASSIGN_OR_RETURN(const muster::v1::Job job, client.Wait(id));
  return client.ReadMetrics(id, [&](const muster::v1::MetricSample& sample) {
    std::cout << job.state() << " with loss " << sample.values().at("loss") << "\n";
  });
}

}  // namespace

int main() {
  const absl::Status status = RunJob();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
