#include <gmock/gmock.h>

#include "cli/parser/moment.h"
#include "cli/terminal/terminal.h"
#include "cli/views/sharing_views.h"
#include "common/rpc/errors.h"
#include "google/protobuf/text_format.h"

namespace muster::cli {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

template <typename Message>
Message From(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

TEST(Usage, KeepsUsersTextAsTextInCsv) {
  const auto usage = From<v1::GetUsageResponse>(
      R"(rows {user: "=1+1" model: "a;\"b\"\n" gpu_hours: 0.125 share: 1})");
  EXPECT_EQ(UsageAsCsv(usage, {"model", "user"}),
            "model,user,gpu_hours,share\n\"a;\"\"b\"\"\\x0a\",'=1+1,0.125,1\n");
  const auto shares = From<v1::ListQueuesResponse>(
      "queues {models {model: '+T4'}} users {name: '@a'} pools {hardware: '-x'}");
  EXPECT_THAT(QueuesAsCsv(shares),
              AllOf(HasSubstr(",'+T4,"), HasSubstr(",'@a,"), HasSubstr(",'-x,")));
}

TEST(ParseMoment, TakesAgesAndDates) {
  constexpr int64_t kDay = 86400;
  const absl::Time now = absl::FromUnixSeconds(100 * kDay);
  const std::pair<std::string_view, std::optional<int64_t>> cases[] = {
      {"7d", 93 * kDay},
      {"1000d", 0},
      {"1970-02", 31 * kDay - 3600},
      {"1970-01-03", 2 * kDay - 3600},
      {"1970-01-03 02:30", 2 * kDay + 5400},
      {"1970-01-03T00:00:00Z", 2 * kDay},
      {"2025", std::nullopt},
      {"1970-02-30", std::nullopt},
      {"03-01-25", std::nullopt},
      {"infinite-future", std::nullopt},
  };
  for (const auto& [text, seconds] : cases) {
    const std::optional<absl::Time> moment = ParseMoment(text, now, absl::FixedTimeZone(3600));
    EXPECT_EQ(moment ? std::optional(absl::ToUnixSeconds(*moment)) : std::nullopt, seconds) << text;
  }
}

TEST(ExitCodeOf, SaysWhoseDiskIsFull) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(ExitCodeOf(FromGrpc(ToGrpc(ApiError(v1::ERROR_REASON_DISK_FULL, "no room")))), 1);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              StartsWith("error: no room\nhint: the full disk is the coordinator's"));
}

}  // namespace
}  // namespace muster::cli
