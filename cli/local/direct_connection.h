// For the services that the SDK does not wrap.
#pragma once

#include "cli/commands/commands.h"
#include "common/status/macros.h"

namespace muster::cli {

// A call of the client comes first, since it waits for a leader and explains a wrong config.
inline absl::StatusOr<Connection> CheckedConnection(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  RETURN_IF_ERROR(client.ListQueues().status());
  return LoadConnection(arguments.config.empty() ? DefaultConfigFile().value_or("")
                                                 : fs::path(arguments.config));
}

}  // namespace muster::cli
