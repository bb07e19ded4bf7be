// Runs under tests/e2e/postgres_server.py, which sets MUSTER_TEST_POSTGRES.
#include "coordinator/store/store.h"

#include <gmock/gmock.h>

#include "coordinator/store/backup/restore.h"
#include "coordinator/store/lease.h"
#include "coordinator/store/log_store.h"
#include "coordinator/store/schema.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// With a NUL, and a byte that is no UTF-8.
constexpr std::string_view kOddBytes("a\0\xff?", 4);

JobRecord Job(int sequence, records::JobState state = records::JOB_STATE_PENDING) {
  JobRecord job;
  job.set_id(absl::StrCat("j-", sequence));
  job.set_sequence(sequence);
  job.set_state(state);
  job.mutable_spec()->set_name("x'; DROP TABLE jobs; --");
  return job;
}

std::vector<int64_t> Sequences(Store& store, const JobFilter& filter = {}, size_t limit = 1000) {
  std::vector<int64_t> found;
  EXPECT_TRUE(store
                  .VisitJobs(filter,
                             [&](const JobRecord& job) {
                               found.push_back(job.sequence());
                               return found.size() < limit;
                             })
                  .ok());
  return found;
}

// An empty schema of its own on the test's server; empty if there is none.
std::string NewPostgresUrl() {
  const char* server = std::getenv("MUSTER_TEST_POSTGRES");
  if (server == nullptr) return "";
  const std::string schema = "test_" + RandomHex(8);
  EXPECT_TRUE((*sql::Open(server))->RunScript("CREATE SCHEMA " + schema).ok());
  return absl::StrCat(server, "?options=-csearch_path%3D", schema);
}

class EitherStore : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    location_ = GetParam() == "postgres" ? NewPostgresUrl() : (folder_.path() / "db").native();
    if (location_.empty()) GTEST_SKIP() << "ctest starts the server that this needs";
  }

  Store Open() { return *Store::Open(location_); }

  const ScratchFolder folder_;
  std::string location_;
  const absl::Time now_ = absl::Now();
};

INSTANTIATE_TEST_SUITE_P(, EitherStore, testing::Values("sqlite", "postgres"),
                         [](const auto& info) { return info.param; });

TEST_P(EitherStore, KeepsWhatWasCommittedAndNothingElse) {
  int64_t first_epoch = 0;
  {
    Store store = Open();
    first_epoch = store.BeginEpoch(now_)->epoch;
    store.PutJob(Job(1, records::JOB_STATE_RUNNING));
    store.PutJob(Job(2, records::JOB_STATE_FAILED));
    ASSERT_TRUE(store.Commit().ok());
    store.PutJob(Job(3));
    EXPECT_TRUE(store.FindJob("j-3")->has_value()) << "a transaction sees its own changes";
  }
  Store store = Open();
  const StoredState state = *store.BeginEpoch(now_ - absl::Hours(1));
  EXPECT_GT(state.epoch, first_epoch);
  EXPECT_EQ(state.last_job_sequence, 2);
  ASSERT_EQ(state.unfinished_jobs.size(), 1);
  EXPECT_EQ(state.unfinished_jobs[0].id(), "j-1");
  EXPECT_EQ((*store.FindJob("x'; DROP TABLE jobs; --"))->id(), "j-2");
}

TEST_P(EitherStore, DropsAllOfACommitThatFailsAndGoesOn) {
  Store store = Open();
  store.PutJob(Job(1));
  store.PutCredential({"twice", Role::kAdmin, "ada"});
  store.PutCredential({"twice", Role::kAdmin, "bob"});
  store.FindJob("j-1").IgnoreError();
  store.PutJob(Job(2));
  EXPECT_TRUE(absl::IsInternal(store.Commit()));
  store.PutJob(Job(3));
  ASSERT_TRUE(store.Commit().ok());
  EXPECT_THAT(Sequences(store), ElementsAre(3));
  EXPECT_TRUE(store.LoadCredentials()->empty());
}

TEST_P(EitherStore, LetsNoEarlierEpochCommit) {
  Store earlier = Open();
  ASSERT_TRUE(earlier.BeginEpoch(now_).ok());
  ASSERT_TRUE(earlier.TryCommit().ok());
  Store later = Open();
  ASSERT_TRUE(later.BeginEpoch(now_).ok());
  earlier.PutJob(Job(1));
  EXPECT_EQ(earlier.Commit(), sql::Deposed());
  EXPECT_EQ(earlier.CommitWithNewEpoch(0), sql::Deposed());
  later.PutJob(Job(2));
  ASSERT_TRUE(later.Commit().ok());
  EXPECT_THAT(Sequences(later), ElementsAre(2));
}

TEST_P(EitherStore, FiltersAndPagesThroughManyJobs) {
  Store store = Open();
  for (int sequence = 1; sequence <= 700; ++sequence) {
    JobRecord job = Job(sequence);
    (*job.mutable_spec()->mutable_tags())["hundred"] = sequence % 100 == 0 ? "yes" : "no";
    store.PutJob(job);
    if (sequence % 200 == 0) job.set_state(records::JOB_STATE_FAILED);
    store.PutJob(job);
  }
  ASSERT_TRUE(store.Commit().ok());
  const std::vector<int64_t> all = Sequences(store);
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), 700);
  EXPECT_TRUE(all.size() == 700 && std::ranges::is_sorted(all, std::greater()));
  EXPECT_EQ(Sequences(store, {}, 128).size(), 128);
  EXPECT_THAT(Sequences(store, {.before_sequence = 700,
                                .states = {records::JOB_STATE_PENDING},
                                .tags = {{"hundred", "yes"}}}),
              ElementsAre(500, 300, 100));
}

TEST_P(EitherStore, TakesAnyBytesAndReplacesOrAddsUp) {
  Store store = Open();
  store.PutSecret(kOddBytes, "KEY", "old", now_);
  store.PutSecret(kOddBytes, "KEY", kOddBytes, now_);
  UsageRecord usage;
  usage.set_model(RandomHex(5000));
  usage.set_gpu_millis(int64_t{1} << 40);
  store.AddUsage(usage);
  store.AddUsage(usage);
  ASSERT_TRUE(store.Commit().ok());
  EXPECT_EQ(*store.FindSecret(kOddBytes, "KEY"), kOddBytes);
  EXPECT_EQ(*store.FindSecret("a", "KEY"), "");
  EXPECT_FALSE(store.FindJob(kOddBytes)->has_value());
  ASSERT_TRUE(store.VisitUsage(0, 1, [&](const UsageRecord& sum) { usage = sum; }).ok());
  EXPECT_EQ(usage.gpu_millis(), int64_t{1} << 41);
}

JobRecord LargeJob(int sequence, int attempts) {
  JobRecord job = Job(sequence);
  job.mutable_spec()->set_setup(std::string(5000, 'x'));
  for (int i = 0; i < attempts; ++i) job.add_attempts()->set_reason(absl::StrCat("try ", i));
  return job;
}

TEST_P(EitherStore, WritesOnlyThePartsOfAJobThatHaveChanged) {
  Store store = Open();
  JobRecord job = LargeJob(1, 50);
  store.PutJob(job);
  ASSERT_TRUE(store.Commit().ok());
  EXPECT_EQ((*store.FindJob("j-1"))->SerializeAsString(), job.SerializeAsString());
  EXPECT_LT(*store.database().Integer("SELECT length(record) FROM jobs"), 100);

  ASSERT_TRUE(store.database().Run("DELETE FROM job_parts").ok());
  job.mutable_attempts(6)->set_reason("delivered");
  job.add_attempts();
  store.PutJob(job);
  ASSERT_TRUE(store.Commit().ok());
  EXPECT_EQ(*store.database().Integer("SELECT count(*) FROM job_parts"), 2);
  EXPECT_EQ(*store.database().Integer("SELECT min(part) * max(part) FROM job_parts"), 7 * 50);
  EXPECT_TRUE(absl::IsDataLoss(store.FindJob("j-1").status()));
}

TEST_P(EitherStore, WritesAgainThePartsOfACommitThatFailed) {
  Store store = Open();
  store.PutJob(LargeJob(1, 3));
  for (int twice = 0; twice < 2; ++twice) store.PutCredential({"twice", Role::kAdmin, "ada"});
  ASSERT_FALSE(store.Commit().ok());
  store.PutJob(LargeJob(1, 3));
  ASSERT_TRUE(store.Commit().ok());
  EXPECT_EQ((*store.FindJob("j-1"))->SerializeAsString(), LargeJob(1, 3).SerializeAsString());
}

TEST_P(EitherStore, ReadsAndThenSplitsAJobOfVersion5) {
  JobRecord job = LargeJob(1, 3);
  job.set_state(records::JOB_STATE_FAILED);
  job.mutable_end_time()->set_seconds(1000);
  {
    const auto old = *sql::Open(location_);
    ASSERT_TRUE(MigrateSchema(*old, 5).ok());
    ASSERT_TRUE(old->Run("INSERT INTO jobs VALUES (1, 'j-1', '', NULL, '', 4, ?, NULL, NULL)",
                         {sql::Blob{job.SerializeAsString()}})
                    .ok());
  }
  Store store = Open();
  const auto ended_before = [&](int64_t seconds) {
    EndCursor cursor;
    return store.ListEndedJobs(false, absl::FromUnixSeconds(seconds), 10, cursor)->size();
  };
  EXPECT_EQ((*store.FindJob("j-1"))->SerializeAsString(), job.SerializeAsString());
  EXPECT_EQ(ended_before(999), 1) << "its end is not in the index yet";
  store.PutJob(job);
  ASSERT_TRUE(store.Commit().ok());
  EXPECT_EQ((*store.FindJob("j-1"))->SerializeAsString(), job.SerializeAsString());
  EXPECT_EQ(ended_before(999), 0);
  EXPECT_EQ(ended_before(1001), 1);
}

TEST_P(EitherStore, MigratesVersion5Whole) {
  {
    const auto old = *sql::Open(location_);
    ASSERT_TRUE(MigrateSchema(*old, 5).ok());
    old->Change("UPDATE epoch SET value = 41");
    old->Change("INSERT INTO jobs VALUES (1, 'j-1', 'ada', 'once', 'x', 1, ?, 's-1', 'scan')",
                {sql::Blob{Job(1).SerializeAsString()}});
    old->Change("INSERT INTO job_tags VALUES ('team', 'nlp', 1)");
    NodeRecord node;
    node.mutable_node()->set_name("a");
    old->Change("INSERT INTO nodes VALUES ('a', ?)", {sql::Blob{node.SerializeAsString()}});
    old->Change("INSERT INTO credentials VALUES ('digest', 'admin', 'ada', NULL, NULL)");
    old->Change("INSERT INTO secrets VALUES ('ada', 'KEY', ?, 0)", {sql::Blob{kOddBytes}});
    ASSERT_EQ(old->Commit(), absl::OkStatus());
  }
  Store store = Open();
  EXPECT_EQ(*store.database().SchemaVersion(), kSchemaVersion);
  store.AddUsage({});
  const StoredState state = *store.BeginEpoch(absl::UnixEpoch());
  EXPECT_EQ(state.epoch, 42);
  EXPECT_EQ(state.unfinished_jobs.at(0).id(), "j-1");
  EXPECT_EQ(state.nodes.at(0).node().name(), "a");
  EXPECT_EQ(state.recent_usage.size(), 1);
  EXPECT_THAT(Sequences(store, {.name = "x", .tags = {{"team", "nlp"}}}), ElementsAre(1));
  EXPECT_TRUE(store.FindRequest("ada", "once")->has_value());
  EXPECT_EQ(*store.FindSweep("scan"), "s-1");
  EXPECT_EQ(store.LoadCredentials()->at(0).token_digest, "digest");
  EXPECT_EQ(store.LoadCredentials()->at(0).role, Role::kAdmin);
  EXPECT_EQ(store.LoadCredentials()->at(0).expires, absl::InfiniteFuture());
  EXPECT_EQ(*store.FindSecret("ada", "KEY"), kOddBytes);
}

TEST_P(EitherStore, StaysAtItsVersionIfAMigrationFails) {
  const auto old = *sql::Open(location_);
  ASSERT_TRUE(MigrateSchema(*old, 5).ok());
  ASSERT_TRUE(old->RunScript("CREATE INDEX jobs_by_end ON jobs (state)").ok());
  EXPECT_FALSE(Store::Open(location_).ok());
  EXPECT_EQ(*old->SchemaVersion(), 5);
  ASSERT_TRUE(old->RunScript("DROP INDEX jobs_by_end").ok());
  EXPECT_EQ(Store::Open(location_).status(), absl::OkStatus());
}

TEST_P(EitherStore, LeavesANewerOrUnreleasedSchemaAlone) {
  Store store = Open();
  for (const auto& [version, advice] : {std::pair(999, "newer"), std::pair(4, "0.1.0")}) {
    ASSERT_TRUE(store.database().Migrate("DROP TABLE IF EXISTS secrets;", version).ok());
    EXPECT_THAT(Store::Open(location_).status().message(), HasSubstr(advice));
    EXPECT_EQ(*(*sql::Open(location_))->SchemaVersion(), version);
  }
}

TEST_P(EitherStore, IsBackedUpAsOfOneMomentAndRestoredUnderAHigherEpoch) {
  const StateFolder state = {folder_.path()};
  folder_.Append("authority.pem", "a certificate");
  const BlobStore blobs = *BlobStore::Open(state.blobs());
  Store store = Open();
  const int64_t epoch = store.BeginEpoch(now_ + absl::Hours(1))->epoch;
  for (int sequence = 1; sequence <= 300; ++sequence) {
    JobRecord job = Job(sequence);
    job.set_end_reason(std::string(10'000, 'x'));
    store.PutJob(job);
  }
  store.PutSecret("ada", "KEY", kOddBytes, now_);
  ASSERT_TRUE(store.Commit().ok());
  // The first piece leaves while the jobs are being read, and before the secrets are.
  ASSERT_TRUE(WriteBackup({location_, state, "", blobs, LogStore(state.logs())},
                          [&](std::string_view piece) {
                            folder_.Append("backup", piece);
                            store.DeleteSecret("ada", "KEY");
                            store.PutJob(Job(301));
                            return store.Commit();
                          })
                  .ok());

  Restore restore = *Restore::Check(folder_.path() / "backup");
  Store other = *Store::Open(folder_.path() / "other");
  for (Store* target : {&store, &other}) {
    const RestoreScratch scratch(state);
    ASSERT_TRUE(restore.Unpack(blobs, scratch).ok());
    ASSERT_EQ(restore.Apply(*target, {}, "", state, scratch), absl::OkStatus());
    EXPECT_GT(target->Load(now_)->epoch, epoch);
    EXPECT_EQ(Sequences(*target).size(), 300);
    EXPECT_EQ(*target->FindSecret("ada", "KEY"), kOddBytes);
  }
}

TEST(Sqlite, RefusesAFileThatIsNoDatabase) {
  const ScratchFolder folder;
  const std::string notes(5000, 'x');
  const fs::path path = folder.Append("db", notes);
  EXPECT_FALSE(Store::Open(path).ok());
  EXPECT_EQ(*ReadFile(path, INT32_MAX), notes);
}

TEST(Lease, PassesOnOnlyOnceItHasRunOutAndEndsTheLastHoldersTransaction) {
  const LeaseOptions first = {NewPostgresUrl(), "first", absl::Minutes(1)};
  const LeaseOptions second = {first.url, "second", first.duration};
  if (first.url.empty()) GTEST_SKIP() << "ctest starts the server that this needs";
  const auto election = *OpenElection(first);
  const std::unique_ptr<Lease> old_lease = *Lease::TryAcquire(*election, first);
  Store old_store = *Store::Open(first.url);
  ASSERT_TRUE(old_store.BeginEpoch(absl::Now(), old_lease->term()).ok());
  EXPECT_EQ(*Lease::TryAcquire(*election, second), nullptr);

  old_store.PutJob(Job(1));
  ASSERT_TRUE(old_store.FindJob("j-1")->has_value());  // It has passed the fence, and is paused.
  old_lease->GiveUp(absl::UnavailableError("paused"));
  ASSERT_TRUE(election->Run("UPDATE lease SET expires_millis = 1").ok());
  std::unique_ptr<Lease> lease = *Lease::TryAcquire(*election, second);
  ASSERT_NE(lease, nullptr);
  Store store = *Store::Open(first.url);
  ASSERT_TRUE(store.BeginEpoch(absl::Now(), lease->term()).ok());
  EXPECT_TRUE(absl::IsUnavailable(old_store.Commit()));
  EXPECT_EQ(old_store.BeginEpoch(absl::Now(), old_lease->term()).status(), sql::Deposed());
  EXPECT_TRUE(Sequences(store).empty());

  lease.reset();
  EXPECT_NE(*Lease::TryAcquire(*election, first), nullptr);
}

TEST(Lease, HasItsHoldersDurationLeftWhenTheClockIsSetBack) {
  const LeaseOptions first = {NewPostgresUrl(), "first", absl::Minutes(1)};
  if (first.url.empty()) GTEST_SKIP() << "ctest starts the server that this needs";
  const auto election = *OpenElection(first);
  const std::unique_ptr<Lease> dead = *Lease::TryAcquire(*election, first);
  dead->GiveUp(absl::UnavailableError("dead"));
  ASSERT_TRUE(election->Run("UPDATE lease SET expires_millis = expires_millis + 86400000").ok());
  EXPECT_EQ(*Lease::TryAcquire(*election, {first.url, "second", absl::Seconds(10)}), nullptr);
  const int64_t left =
      *election->Integer(absl::StrCat("SELECT expires_millis - ", kNowMillis, " FROM lease"));
  EXPECT_GT(left, 10'000);
  EXPECT_LE(left, 60'000);
}

TEST(LogStore, TakesWhatALogLacksAndLeavesNoGap) {
  const ScratchFolder folder;
  const fs::path log = folder.path() / "job" / "1.0.log";
  const LogStore logs(folder.path());
  EXPECT_EQ(*logs.Append(log, 0, "ab"), 2);
  EXPECT_EQ(*logs.Append(log, 0, "abcd"), 4) << "as after a write that was cut short";
  EXPECT_EQ(*logs.Append(log, 0, "ab"), 4);
  EXPECT_EQ(*logs.Append(log, 5, "f"), 4);
  EXPECT_EQ(*ReadFile(log, 100), "abcd");
}

}  // namespace
}  // namespace muster
