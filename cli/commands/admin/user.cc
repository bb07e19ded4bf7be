#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cli/parser/flags.h"
#include "common/files/digest.h"
#include "common/os/private_output.h"
#include "common/rpc/time.h"
#include "common/text/units.h"
#include "muster/v1/users.grpc.pb.h"

namespace muster::cli {
namespace {

struct UserArguments {
  std::string name;
  std::string role;
  std::string account;
  std::string expires;
  bool replace = false;
  bool is_node = false;
  std::vector<std::string> users;
  bool all_users = false;
  Format format = Format::kText;
};

Result AddUser(const UserArguments& arguments, const ClusterConfig& cluster) {
  v1::AddUserRequest request;
  request.set_name(arguments.name);
  request.set_role(absl::AsciiStrToLower(arguments.role));
  request.set_account(arguments.account);
  request.set_replace(arguments.replace);
  request.set_token(RandomHex(32));
  request.set_never_expires(absl::EqualsIgnoreCase(arguments.expires, "never"));
  if (!arguments.expires.empty() && !request.never_expires()) {
    const std::optional<absl::Duration> lifetime = ParseDuration(arguments.expires);
    if (!lifetime) {
      return absl::InvalidArgumentError(
          "--expires " + ProblemWithDuration(arguments.expires, Quoted(arguments.expires)));
    }
    *request.mutable_lifetime() = ToProto(*lifetime);
  }
  ASSIGN_OR_RETURN(Connection connection, cluster.CheckedConnection());
  ASSIGN_OR_RETURN(const v1::AddUserResponse added,
                   CallOnce(connection, &v1::UserService::Stub::AddUser, request));
  connection.token = request.token();
  MakeOutputPrivate();
  RETURN_IF_ERROR(Print(ConnectionText(connection)).status());
  const v1::User& user = added.user();
  Say(absl::StrCat(
      "this config is shown only once; ", user.name(), " saves it as ~/.config/muster/config.yaml",
      user.account().empty() ? "" : ", and runs jobs as the account ", user.account(),
      user.account().empty() ? "" : " where agents are root",
      user.has_expire_time() ? "; the token expires at " + LocalTime(user.expire_time()) : ""));
  return 0;
}

Result ListUsers(const UserArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Connection connection, cluster.CheckedConnection());
  ASSIGN_OR_RETURN(const v1::ListUsersResponse list,
                   CallOnce(connection, &v1::UserService::Stub::ListUsers, {}));
  if (arguments.format == Format::kJson) return Print(ToJson(list));
  std::vector<TableRow> rows = {Heading({"NAME", "ROLE", "ACCOUNT", "STORED", "EXPIRES"})};
  for (const v1::User& user : list.users()) {
    Cell expiry = {user.has_expire_time() ? LocalTime(user.expire_time()) : "never"};
    if (user.has_expire_time() && FromProto(user.expire_time()) <= absl::Now()) {
      expiry = {expiry.text + " (expired)", v1::STYLE_BAD};
    }
    if (user.suspended()) expiry = {expiry.text + " (suspended)", v1::STYLE_BAD};
    rows.push_back({{user.name()},
                    {user.role()},
                    {OrDash(user.account())},
                    {FormatBytes(user.stored_bytes())},
                    expiry});
  }
  return Print(FormatTable(rows));
}

Result RemoveUser(const UserArguments& arguments, const ClusterConfig& cluster) {
  v1::RemoveUserRequest request;
  request.set_name(arguments.name);
  request.set_node(arguments.is_node);
  ASSIGN_OR_RETURN(const Connection connection, cluster.CheckedConnection());
  RETURN_IF_ERROR(CallOnce(connection, &v1::UserService::Stub::RemoveUser, request).status());
  const std::string& name = arguments.name;
  if (arguments.is_node) {
    Say("revoked the credential of " + name +
        "; it can join again until `muster user rm join` replaces the join token");
  } else if (name == "admin" || name == "join") {
    Say("revoked; the coordinator writes a new token into its " + name + ".yaml");
  } else {
    Say("removed " + name + ", with any secrets; jobs go on, and `muster jobs --user " + name +
        "` lists them");
  }
  return 0;
}

Result ConfirmUsers(const UserArguments& arguments, const ClusterConfig& cluster) {
  if (arguments.all_users != arguments.users.empty()) {
    return absl::InvalidArgumentError("name the users to confirm, or else give --all");
  }
  v1::ConfirmUsersRequest request;
  request.mutable_names()->Add(arguments.users.begin(), arguments.users.end());
  ASSIGN_OR_RETURN(const Connection connection, cluster.CheckedConnection());
  ASSIGN_OR_RETURN(const v1::ConfirmUsersResponse confirmed,
                   CallOnce(connection, &v1::UserService::Stub::ConfirmUsers, request));
  Say(confirmed.names().empty()
          ? "none of them was suspended"
          : "the tokens of these work again: " + absl::StrJoin(confirmed.names(), ", "));
  return 0;
}

}  // namespace

Command UserCommand() {
  const auto to = std::make_shared<UserArguments>();
  const Parameter name = Required(TextValue("NAME", "", to->name, "The user's name"));
  const Command add = {
      .name = "add",
      .summary = "Make a token, and print a client config with it",
      .details =
          "The config is shown only once. Its user saves it as ~/.config/muster/config.yaml.",
      .example = "muster user add ada --role user --expires 90d > ada.yaml",
      .parameters =
          {name,
           OneOf({"admin", "user", "viewer"},
                 TextValue("--role", "ROLE", to->role,
                           "admin, user or viewer; a new user needs one")),
           TextValue("--account", "NAME|UID:GID", to->account,
                     "What the user's jobs run as (default: the same name)"),
           TextValue("--expires", "DURATION", to->expires,
                     "How long the token is valid, or `never` (default: never)"),
           Switch(
               "--replace", to->replace,
               "If the user exists, revoke the old token, and keep the role, account and expiry")},
      .run = Bind(AddUser, to)};
  const Command confirm = {
      .name = "confirm",
      .summary = "Let the tokens that a restore has suspended work again",
      .example = "muster user confirm --all",
      .parameters = {Words("NAME", to->users, "A user's name, or `admin` or `join`"),
                     Switch("--all", to->all_users, "Every suspended token")},
      .run = Bind(ConfirmUsers, to)};
  const Command list = {.name = "list",
                        .summary = "List users and their roles",
                        .example = "muster user list",
                        .parameters = {OutputFlag(to->format)},
                        .run = Bind(ListUsers, to)};
  const Command remove = {
      .name = "rm",
      .summary = "Revoke a user's token at once",
      .details = "The user's secrets are deleted, and the user's jobs go on.",
      .example = "muster user rm ada",
      .parameters = {name, Switch("--node", to->is_node,
                                  "Revoke the credential of the node of that name")},
      .run = Bind(RemoveUser, to)};
  return {.name = "user",
          .summary = "Give people tokens, and revoke them",
          .example = "muster user add ada --role user > ada.yaml",
          .subcommands = {add, confirm, list, remove}};
}

}  // namespace muster::cli
