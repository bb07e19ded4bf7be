#include "cli/parser/flags.h"
#include "muster/v1/users.grpc.pb.h"

namespace muster::cli {
namespace {

constexpr int kEventsInTable = 50;

struct AuditArguments {
  std::string user;
  std::optional<int> limit;
  Format format = Format::kText;
};

Result Audit(const AuditArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Connection connection, cluster.CheckedConnection());
  const int limit =
      arguments.limit.value_or(arguments.format == Format::kJson ? 0 : kEventsInTable);
  v1::ListAuditEventsRequest request;
  request.set_user(arguments.user);
  v1::ListAuditEventsResponse all;
  do {
    request.set_page_size(limit == 0 ? INT32_MAX : limit - all.events_size());
    ASSIGN_OR_RETURN(const v1::ListAuditEventsResponse page,
                     CallOnce(connection, &v1::UserService::Stub::ListAuditEvents, request));
    all.mutable_events()->MergeFrom(page.events());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty() && all.events_size() != limit);
  if (arguments.format == Format::kJson) return Print(ToJson(all));
  std::vector<TableRow> rows = {Heading({"TIME", "USER", "ACTION", "SUBJECT", "DETAIL"})};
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

Command AuditCommand() {
  const auto to = std::make_shared<AuditArguments>();
  return {.name = "audit",
          .summary = "List who changed what, newest first",
          .example = "muster audit --user ada",
          .parameters = {OutputFlag(to->format),
                         TextValue("--user", "NAME", to->user, "Only this user's changes"),
                         LimitFlag(to->limit)},
          .run = Bind(Audit, to)};
}

}  // namespace muster::cli
