#include "cli/views/sharing_views.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/terminal/terminal.h"
#include "cli/views/csv.h"
#include "common/rpc/time.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

Cell Whole(int64_t number) { return {absl::StrCat(number)}; }
Cell Hours(double hours) { return {absl::StrFormat("%.*f", hours < 1 ? 3 : 1, hours)}; }
Cell Percent(double share) { return {absl::StrFormat("%.1f%%", 100 * share)}; }

Cell Demand(int jobs, int64_t gpus) {
  if (jobs == 0) return {"0"};
  return {absl::StrCat(jobs, gpus > 0 ? " (" + Count(gpus, "GPU") + ")" : "")};
}

TableRow QuotaRow(const std::string& queue, const v1::Quota& quota) {
  return {{queue},
          {quota.model().empty() ? "all" : quota.model()},
          Whole(quota.used_gpus()),
          Whole(quota.guaranteed_gpus()),
          quota.has_max_gpus() ? Whole(quota.max_gpus()) : Cell{"-"},
          Whole(quota.borrowed_gpus())};
}

std::string MembersOf(const v1::Queue& queue) {
  constexpr int kMostShown = 4;
  if (queue.members().empty()) return "everyone";
  const int more = std::max(queue.members_size() - kMostShown, 0);
  return absl::StrCat(absl::StrJoin(queue.members().begin(), queue.members().end() - more, ", "),
                      more > 0 ? absl::StrCat(" and ", more, " more") : "");
}

std::string QueueTable(const v1::ListQueuesResponse& shares) {
  std::vector<TableRow> rows = {Heading(
      {"QUEUE", "MODEL", "USED", "GUARANTEED", "MAX", "BORROWED", "RUNNING", "WAITING", "LIMITS"})};
  const bool has_members = std::ranges::any_of(
      shares.queues(), [](const v1::Queue& queue) { return !queue.members().empty(); });
  if (has_members) rows.front().push_back(Heading({"MEMBERS"}).front());
  int64_t used = 0;
  for (const v1::Queue& queue : shares.queues()) {
    used += queue.total().used_gpus();
    std::vector<std::string> limits;
    if (queue.has_max_gpus_per_user()) {
      limits.push_back(Count(queue.max_gpus_per_user(), "GPU") + " per user");
    }
    if (queue.has_max_priority()) limits.push_back(absl::StrCat("priority ", queue.max_priority()));
    if (queue.has_time_limit()) {
      limits.push_back("time " + FormatElapsed(FromProto(queue.time_limit())));
    }
    TableRow& row = rows.emplace_back(QuotaRow(queue.name(), queue.total()));
    row.insert(row.end(), {Whole(queue.running_jobs()),
                           Demand(queue.pending_jobs(), queue.pending_gpus()),
                           {OrDash(absl::StrJoin(limits, ", "))}});
    if (has_members) row.push_back({MembersOf(queue)});
    for (const v1::Quota& quota : queue.models()) rows.push_back(QuotaRow(queue.name(), quota));
  }
  const bool has_choice = shares.queues_size() > 1 && !shares.default_queue().empty();
  return absl::StrCat(FormatTable(rows), used, " of ", Count(shares.total_gpus(), "GPU"), " in use",
                      has_choice ? "; your default queue is " + shares.default_queue() : "", "\n");
}

std::string UserTable(const v1::ListQueuesResponse& shares) {
  std::vector<TableRow> rows = {Heading({"USER", "USED", "WANTED", "RECENT V100-HOURS", "SHARE"})};
  for (const v1::UserShare& user : shares.users()) {
    rows.push_back({{user.name()},
                    Whole(user.used_gpus()),
                    Whole(user.pending_gpus()),
                    Hours(user.recent_hours()),
                    Percent(user.share())});
  }
  return FormatTable(rows);
}

std::string PoolTable(const v1::ListQueuesResponse& shares) {
  std::vector<TableRow> rows = {
      Heading({"POOL", "NODES", "BUSY", "WANTED", "MAX", "WAITING", "HARDWARE"})};
  for (const v1::Pool& pool : shares.pools()) {
    rows.push_back({{pool.name()},
                    Whole(pool.nodes()),
                    Whole(pool.busy_nodes()),
                    Whole(pool.wanted_nodes()),
                    Whole(pool.max_nodes()),
                    Demand(pool.pending_jobs(), pool.pending_gpus()),
                    {pool.hardware()}});
  }
  return FormatTable(rows);
}

constexpr std::string_view kQueueColumns[] = {"kind",
                                              "name",
                                              "model",
                                              "used_gpus",
                                              "guaranteed_gpus",
                                              "max_gpus",
                                              "borrowed_gpus",
                                              "running_jobs",
                                              "pending_jobs",
                                              "pending_gpus",
                                              "max_priority",
                                              "time_limit_s",
                                              "recent_hours",
                                              "share",
                                              "nodes",
                                              "busy_nodes",
                                              "wanted_nodes",
                                              "max_nodes",
                                              "max_gpus_per_user",
                                              "members"};

// Cells by their column.
using Record = std::map<std::string_view, std::string>;

Record QuotaRecord(const v1::Queue& queue, const v1::Quota& quota) {
  return {{"kind", quota.model().empty() ? "queue" : "model"},
          {"name", CsvText(queue.name())},
          {"model", CsvText(quota.model())},
          {"used_gpus", absl::StrCat(quota.used_gpus())},
          {"guaranteed_gpus", absl::StrCat(quota.guaranteed_gpus())},
          {"max_gpus", quota.has_max_gpus() ? absl::StrCat(quota.max_gpus()) : ""},
          {"borrowed_gpus", absl::StrCat(quota.borrowed_gpus())}};
}

Record QueueRecord(const v1::Queue& queue) {
  Record record = QuotaRecord(queue, queue.total());
  record["running_jobs"] = absl::StrCat(queue.running_jobs());
  record["pending_jobs"] = absl::StrCat(queue.pending_jobs());
  record["pending_gpus"] = absl::StrCat(queue.pending_gpus());
  if (queue.has_max_priority()) record["max_priority"] = absl::StrCat(queue.max_priority());
  if (queue.has_time_limit()) record["time_limit_s"] = absl::StrCat(queue.time_limit().seconds());
  if (queue.has_max_gpus_per_user()) {
    record["max_gpus_per_user"] = absl::StrCat(queue.max_gpus_per_user());
  }
  record["members"] = CsvText(absl::StrJoin(queue.members(), " "));
  return record;
}

const std::string& ValueOf(const v1::Usage& row, const std::string& key) {
  if (key == "user") return row.user();
  if (key == "queue") return row.queue();
  return key == "model" ? row.model() : row.precision();
}

}  // namespace

std::string FormatQueues(const v1::ListQueuesResponse& shares) {
  std::string text = QueueTable(shares);
  if (!shares.users().empty()) text += "\n" + UserTable(shares);
  if (!shares.pools().empty()) text += "\n" + PoolTable(shares);
  return text;
}

std::string QueuesAsCsv(const v1::ListQueuesResponse& shares) {
  std::string text = absl::StrJoin(kQueueColumns, ",") + "\n";
  const auto add = [&](Record record) {
    const auto cell = [&](std::string* out, std::string_view column) { *out += record[column]; };
    absl::StrAppend(&text, absl::StrJoin(kQueueColumns, ",", cell), "\n");
  };
  for (const v1::Queue& queue : shares.queues()) {
    add(QueueRecord(queue));
    for (const v1::Quota& quota : queue.models()) add(QuotaRecord(queue, quota));
  }
  for (const v1::UserShare& user : shares.users()) {
    add({{"kind", "user"},
         {"name", CsvText(user.name())},
         {"used_gpus", absl::StrCat(user.used_gpus())},
         {"pending_gpus", absl::StrCat(user.pending_gpus())},
         {"recent_hours", CsvNumber(user.recent_hours())},
         {"share", CsvNumber(user.share())}});
  }
  for (const v1::Pool& pool : shares.pools()) {
    add({{"kind", "pool"},
         {"name", CsvText(pool.name())},
         {"model", CsvText(pool.hardware())},
         {"pending_jobs", absl::StrCat(pool.pending_jobs())},
         {"pending_gpus", absl::StrCat(pool.pending_gpus())},
         {"nodes", absl::StrCat(pool.nodes())},
         {"busy_nodes", absl::StrCat(pool.busy_nodes())},
         {"wanted_nodes", absl::StrCat(pool.wanted_nodes())},
         {"max_nodes", absl::StrCat(pool.max_nodes())}});
  }
  return text;
}

std::string FormatUsage(const v1::GetUsageResponse& usage, const std::vector<std::string>& keys) {
  std::vector<std::string> titles = keys;
  for (std::string& title : titles) absl::AsciiStrToUpper(&title);
  titles.insert(titles.end(), {"GPU-HOURS", "SHARE"});
  std::vector<TableRow> rows = {Heading(titles)};
  for (const v1::Usage& group : usage.rows()) {
    TableRow& row = rows.emplace_back();
    for (const std::string& key : keys) row.push_back({OrDash(ValueOf(group, key))});
    row.insert(row.end(), {Hours(group.gpu_hours()), Percent(group.share())});
  }
  TableRow& total = rows.emplace_back(keys.size());
  total.front() = {"total", v1::STYLE_HEADING};
  total.push_back(Hours(usage.gpu_hours()));
  return FormatTable(rows);
}

std::string UsageAsCsv(const v1::GetUsageResponse& usage, const std::vector<std::string>& keys) {
  std::string text = absl::StrJoin(keys, ",") + ",gpu_hours,share\n";
  for (const v1::Usage& group : usage.rows()) {
    for (const std::string& key : keys) text += CsvText(ValueOf(group, key)) + ",";
    absl::StrAppend(&text, CsvNumber(group.gpu_hours()), ",", CsvNumber(group.share()), "\n");
  }
  return text;
}

}  // namespace muster::cli
