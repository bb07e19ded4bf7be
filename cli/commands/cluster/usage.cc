#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "cli/parser/flags.h"
#include "cli/views/sharing_views.h"
#include "common/rpc/time.h"

namespace muster::cli {
namespace {

struct UsageArguments {
  std::vector<std::string> by;
  std::optional<absl::Time> since;
  std::optional<absl::Time> until;
  Format format = Format::kText;
};

Result Usage(const UsageArguments& arguments, const ClusterConfig& cluster) {
  if (arguments.since && arguments.until && *arguments.since >= *arguments.until) {
    return absl::InvalidArgumentError(
        "--since must be before --until; a duration counts back from now, as in --since 14d "
        "--until 7d");
  }
  const std::vector<std::string>& keys = arguments.by.empty() ? kUsageKeys : arguments.by;
  v1::GetUsageRequest request;
  request.mutable_by()->Add(keys.begin(), keys.end());
  if (arguments.since) *request.mutable_since() = ToProto(*arguments.since);
  if (arguments.until) *request.mutable_until() = ToProto(*arguments.until);
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::GetUsageResponse usage, client.GetUsage(request));
  if (arguments.format == Format::kJson) return Print(ToJson(usage));
  return Print(arguments.format == Format::kCsv ? UsageAsCsv(usage, keys)
                                                : FormatUsage(usage, keys));
}

Parameter UsageKeysFlag(std::vector<std::string>& by) {
  const auto take = [&by](Text text) {
    for (const std::string_view written : absl::StrSplit(text, ',')) {
      const std::string key = absl::AsciiStrToLower(absl::StripAsciiWhitespace(written));
      if (std::ranges::count(kUsageKeys, key) == 0) {
        return absl::InvalidArgumentError("must list user, queue, model or precision, not " +
                                          Quoted(written));
      }
      if (std::ranges::count(by, key) == 0) by.push_back(key);
    }
    return absl::OkStatus();
  };
  return {"--by",
          "A,B",
          "From user, queue, model and precision (default: all four)",
          take,
          Completion::kNothing,
          kUsageKeys};
}

}  // namespace

Command UsageCommand() {
  const auto to = std::make_shared<UsageArguments>();
  return {.name = "usage",
          .summary = "Sum GPU-hours by user, queue, model and precision",
          .details = "Usage is kept by the hour, so both ends of the period are rounded outwards.",
          .example = "muster usage --by user,precision --since 7d",
          .parameters = {OutputFlag(to->format, /*allows_csv=*/true), CsvFlag(to->format),
                         UsageKeysFlag(to->by),
                         Moment("--since", to->since, "From then on, as in 7d or 2025-03-01"),
                         Moment("--until", to->until, "Up to then (default: now)")},
          .run = Bind(Usage, to)};
}

}  // namespace muster::cli
