#include "coordinator/store/store.h"

#include <gmock/gmock.h>

#include "tests/scratch_folder.h"

namespace muster {
namespace {

JobRecord Job(int sequence, records::JobState state) {
  JobRecord job;
  job.set_id(absl::StrCat("j-", sequence));
  job.set_sequence(sequence);
  job.set_state(state);
  job.mutable_spec()->set_name("x'; DROP TABLE jobs; --");
  return job;
}

TEST(Store, KeepsWhatWasCommittedAndNothingElse) {
  const ScratchFolder folder;
  const absl::Time now = absl::Now();
  int64_t first_epoch = 0;
  {
    Store store = *Store::Open(folder.path() / "db");
    first_epoch = store.BeginEpoch(now)->epoch;
    store.PutJob(Job(1, records::JOB_STATE_RUNNING));
    store.PutJob(Job(2, records::JOB_STATE_FAILED));
    ASSERT_TRUE(store.Commit().ok());
    store.PutJob(Job(3, records::JOB_STATE_PENDING));
  }
  Store store = *Store::Open(folder.path() / "db");
  const StoredState state = *store.BeginEpoch(now - absl::Hours(1));
  EXPECT_GT(state.epoch, first_epoch);
  EXPECT_EQ(state.last_job_sequence, 2);
  ASSERT_EQ(state.unfinished_jobs.size(), 1);
  EXPECT_EQ(state.unfinished_jobs[0].id(), "j-1");
  EXPECT_EQ((*store.FindJob("x'; DROP TABLE jobs; --"))->id(), "j-2");
}

// The schema is spelled out, since it is what such a store holds whatever the code says now.
TEST(Store, MigratesVersion1) {
  const ScratchFolder folder;
  {
    sqlite::Database old = *sqlite::Database::Open(folder.path() / "db");
    ASSERT_TRUE(old.RunScript(R"sql(
      CREATE TABLE epoch (value);
      INSERT INTO epoch VALUES (7);
      CREATE TABLE jobs (sequence INTEGER PRIMARY KEY, id UNIQUE, owner, request_id, name, state, record);
      CREATE TABLE nodes (name PRIMARY KEY, record);
      PRAGMA user_version = 1)sql")
                    .ok());
    ASSERT_TRUE(old.Run("INSERT INTO jobs VALUES (1, 'j-1', '', NULL, '', 1, ?)",
                        {sqlite::Blob{Job(1, records::JOB_STATE_PENDING).SerializeAsString()}})
                    .ok());
  }
  Store store = *Store::Open(folder.path() / "db");
  JobRecord member = Job(2, records::JOB_STATE_PENDING);
  member.mutable_sweep()->set_id("s-1");
  store.PutJob(member);
  store.PutSecret("ada", "TOKEN", "sealed", absl::UnixEpoch());
  EXPECT_EQ(store.BeginEpoch(absl::UnixEpoch())->unfinished_jobs.size(), 2);
  EXPECT_EQ(*store.FindSweep("s-1"), "s-1");
  EXPECT_EQ(*store.FindSecret("ada", "TOKEN"), "sealed");
  EXPECT_EQ(*store.FindSecret("bob", "TOKEN"), "");
}

TEST(Store, LeavesANewerSchemaAlone) {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "db";
  ASSERT_TRUE(Store::Open(path).ok());
  EXPECT_EQ(*sqlite::Database::Open(path)->Integer("PRAGMA user_version"), Store::kSchemaVersion);
  ASSERT_TRUE(sqlite::Database::Open(path)->RunScript("PRAGMA user_version = 999").ok());
  const std::string before = *ReadFile(path, INT32_MAX);
  EXPECT_THAT(Store::Open(path).status().message(), testing::HasSubstr("newer"));
  EXPECT_EQ(*ReadFile(path, INT32_MAX), before);
}

TEST(Store, RefusesAFileThatIsNoDatabase) {
  const ScratchFolder folder;
  const std::string notes(5000, 'x');
  const fs::path path = folder.Append("db", notes);
  EXPECT_FALSE(Store::Open(path).ok());
  EXPECT_EQ(*ReadFile(path, INT32_MAX), notes);
}

}  // namespace
}  // namespace muster
