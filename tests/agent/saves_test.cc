#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "agent/storage/snapshot/grace_extension.h"
#include "agent/storage/snapshot/snapshot_policy.h"

namespace muster {
namespace {

using absl::Minutes;
using absl::Seconds;

GraceExtension::Signs Writing(int second) { return {.saves = {{1, second, second}}}; }

// The second at which the ranks are killed.
int EndOf(const std::function<GraceExtension::Signs(int second)>& signs, int longest = 600) {
  GraceExtension extension(Seconds(60), Seconds(longest));
  for (int second = 0, deadline = 60;; ++second) {
    const auto verdict = extension.Judge(Seconds(second), [&] { return signs(second); });
    if (verdict == GraceExtension::Verdict::kGiveMoreTime)
      deadline = std::max(deadline, second + 15);
    if (verdict == GraceExtension::Verdict::kKill || second >= deadline) return second;
  }
}

TEST(GraceExtension, LastsWhileASaveIsWritten) {
  using Signs = GraceExtension::Signs;
  EXPECT_EQ(EndOf([](int s) { return s <= 200 ? Writing(s) : Signs(); }), 215);
  EXPECT_EQ(EndOf([](int s) { return s >= 59 && s <= 100 ? Writing(s) : Signs(); }), 115);
  // Shards, with a pause after each.
  EXPECT_GT(EndOf([](int s) { return s <= 200 && s % 20 < 15 ? Writing(s) : Signs(); }), 200);
  // A long fsync.
  EXPECT_GT(EndOf([](int s) { return Signs{Writing(std::min(s, 50)).saves, s < 200}; }), 199);
}

TEST(GraceExtension, IsBoundedAndOnlyForSaves) {
  using Signs = GraceExtension::Signs;
  EXPECT_EQ(EndOf(Writing), 600);
  EXPECT_EQ(EndOf(Writing, /*longest=*/60), 60);
  EXPECT_EQ(EndOf([](int) { return Signs{.is_blocked = true}; }), 60);
  EXPECT_EQ(EndOf([](int) { return Writing(0); }), 60);  // Open, and left alone.
  // It trains on, and saves now and then.
  EXPECT_EQ(EndOf([](int s) { return s % 7 == 0 ? Writing(s) : Signs(); }), 60);
}

using Times = std::map<std::string, int>;  // When each file was written.

LocalFiles Files(const Times& times) {
  LocalFiles files;
  for (const auto& [path, second] : times) {
    LocalFile& file = files[path];
    file.entry.set_path(path);
    file.entry.set_digest("digest");
    file.entry.set_modified_nanos(file.changed_nanos = second * int64_t{1'000'000'000});
  }
  return files;
}

TEST(SnapshotPolicy, HoldsBackASaveThatIsHalfReplaced) {
  struct Case {
    const char* name;
    Times stored, now;
    Paths held;
  };
  const Times pair = {{"model.pt", 10}, {"step.json", 20}};
  const Case cases[] = {
      {"half", pair, {{"model.pt", 100}, {"step.json", 20}}, {"model.pt"}},
      {"whole", pair, {{"model.pt", 100}, {"step.json", 110}}, {}},
      {"half of the next", pair, {{"model.pt", 120}, {"step.json", 110}}, {"model.pt"}},
      {"only the later one", pair, {{"model.pt", 10}, {"step.json", 110}}, {}},
      {"never together", {{"a.pt", 10}, {"b.pt", 150}}, {{"a.pt", 190}, {"b.pt", 150}}, {}},
      {"best", {{"last.pt", 10}, {"best.pt", 11}}, {{"last.pt", 99}, {"best.pt", 11}}, {}},
      {"series", {{"last.pt", 10}, {"e-1.pt", 11}}, {{"last.pt", 99}, {"e-1.pt", 11}}, {}},
  };
  const absl::Time now = absl::FromUnixSeconds(200);
  for (const Case& c : cases) {
    SCOPED_TRACE(c.name);
    Tree stored;
    for (const auto& [path, file] : Files(c.stored)) stored[path] = file.entry;
    SnapshotPolicy policy;
    const SnapshotPolicy::Verdict verdict = policy.Judge(Files(c.now), stored, {}, now);
    EXPECT_EQ(verdict.held, c.held);
    EXPECT_EQ(verdict.is_mid_save, !c.held.empty());
    EXPECT_THAT(policy.Judge(Files(c.now), stored, {}, now + Minutes(2)).held, testing::IsEmpty());
  }
}

}  // namespace
}  // namespace muster
