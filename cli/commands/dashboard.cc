#include "cli/commands/dashboard.h"

#include "absl/strings/strip.h"
#include "cli/commands/parameters.h"
#include "cli/local/direct_connection.h"
#include "common/rpc/channel.h"
#include "common/text/printable.h"
#include "muster/v1/dashboard.grpc.pb.h"

namespace muster::cli {
namespace {

Result PrintSignInLink(const Arguments& arguments) {
  const std::string& given = arguments.to;
  const bool is_url = (given.starts_with("http://") || given.starts_with("https://")) &&
                      given.find_first_of(" #?") == std::string::npos;
  if (!given.empty() && !is_url) {
    return absl::InvalidArgumentError("--url must be an address such as https://localhost:8443");
  }
  std::string page = "/";
  if (!arguments.job.empty()) {
    ASSIGN_OR_RETURN(const Client client, Connect(arguments));
    ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
    page = "/jobs/" + job.id();
  }
  ASSIGN_OR_RETURN(const Connection connection, CheckedConnection(arguments));
  grpc::ClientContext call;
  SetTimeout(call, absl::Minutes(1));
  v1::CreateSignInCodeResponse link;
  RETURN_IF_ERROR(FromGrpc(
      v1::DashboardService::Stub(OpenChannel(connection)).CreateSignInCode(&call, {}, &link)));
  const std::string_view base = given.empty() ? link.url() : absl::StripSuffix(given, "/");
  // In the fragment, which browsers send to no server and no proxy's log.
  RETURN_IF_ERROR(
      Print(Printable(absl::StrCat(base, "/#", page, "?code=", link.code())) + "\n").status());
  Say(absl::StrCat("this link signs one browser in as you, within ", link.valid_seconds() / 60,
                   " minutes",
                   link.loopback() && given.empty()
                       ? "; from another machine than the coordinator's, forward its port first"
                       : ""));
  return 0;
}

}  // namespace

Command DashboardCommand() {
  return {"dashboard",
          PrintSignInLink,
          "Print a link that signs a browser in to the dashboard",
          "muster dashboard my-job",
          {{"JOB", "", "Open this job's page", IntoText(&Arguments::job), Offer::kJobs},
           {"--url", "URL", "Where you reach the dashboard, if through a tunnel or a proxy",
            IntoText(&Arguments::to)}}};
}

}  // namespace muster::cli
