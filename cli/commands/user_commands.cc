#include "cli/commands/user_commands.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "cli/commands/parameters.h"
#include "cli/local/direct_connection.h"
#include "cli/views/table.h"
#include "cli/views/views.h"
#include "common/files/digest.h"
#include "common/os/private_output.h"
#include "common/rpc/channel.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "muster/v1/users.grpc.pb.h"

namespace muster::cli {
namespace {

using Users = v1::UserService::Stub;

constexpr int kEventsInTable = 50;

template <typename Request, typename Response>
absl::StatusOr<Response> CallUsers(const std::shared_ptr<grpc::Channel>& channel,
                                   grpc::Status (Users::*method)(grpc::ClientContext*,
                                                                 const Request&, Response*),
                                   const Request& request) {
  Users users(channel);
  grpc::ClientContext call;
  SetTimeout(call, absl::Minutes(1));
  Response response;
  RETURN_IF_ERROR(FromGrpc((users.*method)(&call, request, &response)));
  return response;
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> UsersChannel(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Connection connection, CheckedConnection(arguments));
  return OpenChannel(connection);
}

Result AddUser(const Arguments& arguments) {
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
  ASSIGN_OR_RETURN(Connection connection, CheckedConnection(arguments));
  ASSIGN_OR_RETURN(const v1::AddUserResponse added,
                   CallUsers(OpenChannel(connection), &Users::AddUser, request));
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

Result ListUsers(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto channel, UsersChannel(arguments));
  ASSIGN_OR_RETURN(const v1::ListUsersResponse list,
                   CallUsers(channel, &Users::ListUsers, v1::ListUsersRequest()));
  if (arguments.json) return Print(ToJson(list));
  std::vector<Row> rows = {Heading({"NAME", "ROLE", "ACCOUNT", "STORED", "EXPIRES"})};
  for (const v1::User& user : list.users()) {
    Cell expiry = {user.has_expire_time() ? LocalTime(user.expire_time()) : "never"};
    if (user.has_expire_time() && FromProto(user.expire_time()) <= absl::Now()) {
      expiry = {expiry.text + " (expired)", Colour::kRed};
    }
    if (user.suspended()) expiry = {expiry.text + " (suspended)", Colour::kRed};
    rows.push_back({{user.name()},
                    {user.role()},
                    {OrDash(user.account())},
                    {FormatBytes(user.stored_bytes())},
                    expiry});
  }
  return Print(FormatTable(rows));
}

Result RemoveUser(const Arguments& arguments) {
  v1::RemoveUserRequest request;
  request.set_name(arguments.name);
  request.set_node(arguments.is_node);
  ASSIGN_OR_RETURN(const auto channel, UsersChannel(arguments));
  RETURN_IF_ERROR(CallUsers(channel, &Users::RemoveUser, request).status());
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

Result ConfirmUsers(const Arguments& arguments) {
  if (arguments.all_users != arguments.users.empty()) {
    return absl::InvalidArgumentError("name the users to confirm, or else give --all");
  }
  v1::ConfirmUsersRequest request;
  request.mutable_names()->Add(arguments.users.begin(), arguments.users.end());
  ASSIGN_OR_RETURN(const auto channel, UsersChannel(arguments));
  ASSIGN_OR_RETURN(const v1::ConfirmUsersResponse confirmed,
                   CallUsers(channel, &Users::ConfirmUsers, request));
  Say(confirmed.names().empty()
          ? "none of them was suspended"
          : "the tokens of these work again: " + absl::StrJoin(confirmed.names(), ", "));
  return 0;
}

Result WhoAmI(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto channel, UsersChannel(arguments));
  ASSIGN_OR_RETURN(const v1::GetCallerResponse caller,
                   CallUsers(channel, &Users::GetCaller, v1::GetCallerRequest()));
  return Print(arguments.json ? ToJson(caller)
                              : absl::StrCat(caller.name(), " (", caller.role(), ")\n"));
}

Result Audit(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto channel, UsersChannel(arguments));
  const int limit = arguments.limit.value_or(arguments.json ? 0 : kEventsInTable);
  v1::ListAuditEventsRequest request;
  request.set_user(arguments.user);
  v1::ListAuditEventsResponse all;
  do {
    request.set_page_size(limit == 0 ? INT32_MAX : limit - all.events_size());
    ASSIGN_OR_RETURN(const v1::ListAuditEventsResponse page,
                     CallUsers(channel, &Users::ListAuditEvents, request));
    all.mutable_events()->MergeFrom(page.events());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty() && all.events_size() != limit);
  if (arguments.json) return Print(ToJson(all));
  std::vector<Row> rows = {Heading({"TIME", "USER", "ACTION", "SUBJECT", "DETAIL"})};
  for (const v1::AuditEvent& event : all.events()) {
    rows.push_back({{LocalTime(event.time())},
                    {OrDash(event.user())},
                    {event.action()},
                    {OrDash(event.subject())},
                    {event.detail()}});
  }
  Result printed = Print(FormatTable(rows));
  if (!request.page_token().empty()) Say("these are the newest; `--limit 0` lists all");
  return printed;
}

}  // namespace

std::vector<Command> UserCommands() {
  const Parameter name = {.names = "NAME",
                          .help = "The user's name",
                          .take = IntoText(&Arguments::name),
                          .count = Parameter::Count::kRequired};
  const Parameter role = {"--role",
                          "ROLE",
                          "admin, user or viewer; a new user needs one",
                          IntoText(&Arguments::role),
                          Offer::kNothing,
                          {"admin", "user", "viewer"}};
  const Parameter names = {.names = "NAME",
                           .help = "A user's name, or `admin` or `join`",
                           .take =
                               [](Arguments& to, const std::string& value) {
                                 to.users.push_back(value);
                                 return absl::OkStatus();
                               },
                           .count = Parameter::Count::kAny};
  return {
      {.name = "user",
       .summary = "Give people tokens, and revoke them",
       .example = "muster user add ada --role user > ada.yaml",
       .subcommands =
           {{"add",
             AddUser,
             "Make a token, and print a client config with it",
             "muster user add ada --role user --expires 90d > ada.yaml",
             {name,
              role,
              {"--account", "NAME|UID:GID", "What the user's jobs run as (default: the same name)",
               IntoText(&Arguments::account)},
              {"--expires", "DURATION", "How long the token is valid, or `never` (default: never)",
               IntoText(&Arguments::expires)},
              Switch("--replace", &Arguments::replace,
                     "If the user exists, revoke the old token, and keep the role, account and "
                     "expiry")}},
            {"confirm",
             ConfirmUsers,
             "Let the tokens that a restore has suspended work again",
             "muster user confirm --all",
             {names, Switch("--all", &Arguments::all_users, "Every suspended token")}},
            {"list", ListUsers, "List users and their roles", "muster user list", {OutputFlag()}},
            {"rm",
             RemoveUser,
             "Revoke a user's token at once",
             "muster user rm ada",
             {name, Switch("--node", &Arguments::is_node, "NAME is a node's")}}}},
      {"whoami", WhoAmI, "Say whose token the config holds", "muster whoami", {OutputFlag()}},
      {"audit",
       Audit,
       "List who changed what, newest first",
       "muster audit --user ada",
       {OutputFlag(),
        {"--user", "NAME", "Only this user's changes", IntoText(&Arguments::user)},
        Number("--limit", 1'000'000, "At most this many; 0 for all (default: 50, and all in JSON)",
               [](Arguments& to, int n) { to.limit = n; })}},
  };
}

}  // namespace muster::cli
