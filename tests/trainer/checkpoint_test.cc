#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <future>
#include <memory>
#include <string>
#include <system_error>

#include "trainer/checkpoint/writer.h"
#include "trainer/data/files.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIdentity = R"({"steps": 9})";

CheckpointWriter::Settings SettingsFor(const fs::path& folder) {
  return {.folder = folder, .identity = kIdentity, .saved = [](const std::string&) {}};
}

class CheckpointWriterTest : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  const fs::path folder = testing::TempDir() + "muster-checkpoints-" + std::to_string(getpid());
};

TEST_F(CheckpointWriterTest, TheCallerGoesOnWhileTheDiskIsBusy) {
  std::promise<void> disk;
  CheckpointWriter::Settings settings = SettingsFor(folder);
  settings.most_waiting_bytes = 100;
  CheckpointWriter writer(settings);
  writer.Begin({.step = 3});
  // The writer is stuck until it can let go of the first piece.
  auto slow = std::shared_ptr<void>(nullptr, [&](void*) { disk.get_future().wait(); });
  writer.Add("first ", std::move(slow));
  writer.Add("second", nullptr);
  writer.End();
  EXPECT_FALSE(fs::exists(folder / "step-3"));

  disk.set_value();
  writer.Wait();
  const Checkpoint found = FindCheckpoint(folder / "step-3", kIdentity, 9, {});
  EXPECT_EQ(found.state.step, 3);
  EXPECT_EQ(OrThrow(ReadFile(found.tensors_path, 100)), "first second");
}

TEST_F(CheckpointWriterTest, OneThatWasNotEndedNeverAppears) {
  {
    CheckpointWriter writer(SettingsFor(folder));
    writer.Begin({.step = 3});
    writer.Add("half", nullptr);
  }
  EXPECT_FALSE(fs::exists(folder / "step-3"));
}

TEST_F(CheckpointWriterTest, AFailureReachesTheCallerAndDoesNotBlockIt) {
  ReplaceFile(folder / "file", "");
  CheckpointWriter writer(SettingsFor(folder / "file"));
  writer.Begin({.step = 3});
  writer.Add("more than may wait", nullptr);
  writer.End();
  EXPECT_THROW(writer.Wait(), std::system_error);
}

}  // namespace
}  // namespace muster
