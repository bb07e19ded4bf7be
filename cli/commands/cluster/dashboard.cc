#include "absl/strings/strip.h"
#include "cli/parser/flags.h"
#include "muster/v1/dashboard.grpc.pb.h"

namespace muster::cli {
namespace {

struct DashboardArguments {
  std::string job;
  std::string url;
};

Result Dashboard(const DashboardArguments& arguments, const ClusterConfig& cluster) {
  const std::string& given = arguments.url;
  const bool is_url = (given.starts_with("http://") || given.starts_with("https://")) &&
                      given.find_first_of(" #?") == std::string::npos;
  if (!given.empty() && !is_url) {
    return absl::InvalidArgumentError("--url must be an address such as https://localhost:8443");
  }
  std::string page = "/";
  if (!arguments.job.empty()) {
    ASSIGN_OR_RETURN(const Client client, cluster.Connect());
    ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
    page = "/jobs/" + job.id();
  }
  ASSIGN_OR_RETURN(const Connection connection, cluster.CheckedConnection());
  ASSIGN_OR_RETURN(const v1::CreateSignInCodeResponse link,
                   CallOnce(connection, &v1::DashboardService::Stub::CreateSignInCode, {}));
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
  const auto to = std::make_shared<DashboardArguments>();
  return {
      .name = "dashboard",
      .summary = "Print a link that signs a browser in to the dashboard",
      .details = "The link works once, for a few minutes.",
      .example = "muster dashboard my-job",
      .parameters = {TextValue("JOB", "", to->job, "Open this job's page", Completion::kJobs),
                     TextValue("--url", "URL", to->url,
                               "Where you reach the dashboard, if through a tunnel or a proxy")},
      .run = Bind(Dashboard, to)};
}

}  // namespace muster::cli
