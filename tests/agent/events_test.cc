#include "agent/attempt/ranks/events.h"

#include <gmock/gmock.h>

#include "agent/attempt/folder.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

using testing::HasSubstr;

class EventReaderTest : public testing::Test {
 protected:
  void Append(std::string_view text) {
    folder_.Append("events", text);
    while (reader_.ReadMore()) continue;
  }

  ScratchFolder folder_;
  const v1::JobSpec spec_;
  EventReader reader_{
      folder_.path() / "events",
      std::bind_front(LocateCheckpoint, AttemptFolder::In("/attempts", "j.1").With(spec_), spec_)};
};

TEST_F(EventReaderTest, WaitsForTheRestOfALine) {
  Append("\xEF\xBB\xBF{\"step\": 1, \"loss\": 2}\r\n\n{\"step\"");
  EXPECT_EQ(reader_.TakeProgress()->step(), 1);
  EXPECT_FALSE(reader_.TakeProgress());
  Append(": 2}\n");
  const v1::Progress progress = *reader_.TakeProgress();
  EXPECT_EQ(progress.step(), 2);
  EXPECT_EQ(progress.metrics().at("loss"), 2);
  EXPECT_TRUE(reader_.warnings().empty());
}

TEST_F(EventReaderTest, ALossThatBecomesNanIsNoLongerShown) {
  Append("{\"loss\": 2}\n{\"step\": 7, \"loss\": NaN}\n");
  const v1::Progress progress = *reader_.TakeProgress();
  EXPECT_EQ(progress.step(), 7);
  EXPECT_TRUE(progress.metrics().empty());
}

TEST_F(EventReaderTest, CheckpointsLieWhereTheyLast) {
  Append(R"({"checkpoint": "./a/"}
{"checkpoint": "/attempts/j/work/out/b"}
{"checkpoint": "../scratch/c"}
{"checkpoint": "/tmp/d"}
)");
  const EventReader::Announced last = *reader_.TakeAnnouncement();
  EXPECT_EQ(last.number, 2);
  EXPECT_EQ(last.checkpoint.path(), "out/b");
  EXPECT_EQ(last.checkpoint.location(), "work/out/b");
  EXPECT_THAT(reader_.warnings(), testing::ElementsAre(HasSubstr("line 3")));
}

TEST_F(EventReaderTest, NothingSavedAfterAnOverflowIsAnnounced) {
  Append("{\"checkpoint\": \"good\"}\n{\"overflow\": true}\n{\"checkpoint\": \"bad\"}\n");
  EXPECT_EQ(reader_.TakeAnnouncement()->checkpoint.path(), "good");
}

TEST_F(EventReaderTest, ARanksTimeIsNeitherAStepNorAMetric) {
  Append("{\"rank\": 3, \"work_seconds\": 0.5}\n{\"rank\": 3, \"work_seconds\": NaN}\n");
  EXPECT_THAT(reader_.TakeWork(), testing::ElementsAre(testing::FieldsAre(3, 0.5)));
  EXPECT_FALSE(reader_.TakeProgress());
  Append("{\"step\": 0, \"rank\": 8}\n{\"step\": 0}\n{\"step\": 1}\n");
  EXPECT_EQ(reader_.steps(), 2);
  EXPECT_EQ(reader_.TakeProgress()->metrics().at("rank"), 8);
}

TEST_F(EventReaderTest, TheLastStepNeedNotBeTheTotal) {
  Append("{\"step\": 970, \"total_steps\": 1000}\n");
  EXPECT_FALSE(reader_.is_past_last_step());
  Append("{\"step\": 980}\n");
  EXPECT_FALSE(reader_.is_past_last_step());
  Append("{\"step\": 990}\n");
  EXPECT_TRUE(reader_.is_past_last_step());
}

TEST_F(EventReaderTest, GoesOnAfterALineThatIsTooLong) {
  Append(std::string(1'000'000, '['));
  Append("\n{\"overflow\": true}\n");
  EXPECT_THAT(reader_.warnings(), testing::ElementsAre(HasSubstr("64 KiB")));
  EXPECT_TRUE(reader_.overflow());
}

}  // namespace
}  // namespace muster
