#include "cli/parser/flags.h"
#include "muster/v1/users.grpc.pb.h"

namespace muster::cli {
namespace {

Result WhoAmI(const Format& format, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Connection connection, cluster.CheckedConnection());
  ASSIGN_OR_RETURN(const v1::GetCallerResponse caller,
                   CallOnce(connection, &v1::UserService::Stub::GetCaller, {}));
  return Print(format == Format::kJson ? ToJson(caller)
                                       : absl::StrCat(caller.name(), " (", caller.role(), ")\n"));
}

}  // namespace

Command WhoAmICommand() {
  const auto to = std::make_shared<Format>();
  return {.name = "whoami",
          .summary = "Say whose token the config holds",
          .example = "muster whoami",
          .parameters = {OutputFlag(*to)},
          .run = Bind(WhoAmI, to)};
}

}  // namespace muster::cli
