// The Unix account that a job runs as.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/os/process.h"
#include "common/os/unix_ids.h"

namespace muster {

struct Account {
  UnixIds ids;
  std::string name;  // Its number, if the node has no name for it.
  fs::path home;     // Empty if the node knows of none.
  std::string shell;
  fs::path folder;  // Its own in the agent's state folder, for setups and the hook.
};

// `text` is a name, UID:GID, or empty for `nobody`. It may ask a directory server, and so block.
//   NOT_FOUND    The node has no such account.
//   UNAVAILABLE  The node cannot tell now.
absl::StatusOr<Account> LookUpAccount(const std::string& text);

// By name or number.
std::optional<gid_t> LookUpGroup(const std::string& text);

// Puts the account's variables in the place of those that describe the agent's own. The thread must
// impersonate the account.
Environment EnvironmentOf(const Account& account, Environment inherited);

}  // namespace muster
