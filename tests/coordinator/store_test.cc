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
