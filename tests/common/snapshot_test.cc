#include "common/files/snapshot.h"

#include <gmock/gmock.h>

#include "common/files/digest.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class SnapshotTest : public testing::Test {
 protected:
  // The content of each file, by its path. One that starts with '=' is inherited.
  using Files = std::map<std::string, std::string>;

  std::string StoreAsInFirstRelease(const Files& files) {
    std::string name = std::to_string(trees_.size());
    Tree& tree = trees_[name];
    for (const auto& [path, content] : files) {
      tree[path].set_path(path);
      tree[path].set_inherited(content.starts_with('='));
      tree[path].set_digest(DigestOf(content));
      contents_[DigestOf(content)] = content;
    }
    return name;
  }

  std::string Store(const Files& files) {
    std::string name = StoreAsInFirstRelease(files);
    trees_[name][std::string(job_folder::kControl)].set_folder(true);
    return name;
  }

  void Commit(const std::string& path, const std::string& location, const std::string& tree) {
    v1::Checkpoint& checkpoint = *saved_.add_committed();
    checkpoint.set_path(path);
    checkpoint.set_location(location);
    checkpoint.add_trees(tree);
  }

  Files Resume(const std::set<std::string>& lost = {}) {
    resumed_ = *SnapshotReader(spec_, [&](const std::string& name) {
                  return trees_.at(name);
                }).Resume(saved_, lost);
    Files files;
    for (const auto& [path, entry] : resumed_.files) files[path] = contents_.at(entry.digest());
    return files;
  }

  v1::JobSpec spec_;
  v1::SavedCheckpoints saved_;
  SnapshotReader::Resumed resumed_;
  std::map<std::string, Tree> trees_;
  std::map<std::string, std::string> contents_;
};

TEST_F(SnapshotTest, ACommitReplacesWhatWasLeftUnderItsPath) {
  saved_.add_folder_trees(
      Store({{"work/last/model", "torn"}, {"work/last/junk", ""}, {"work/notes", "new"}}));
  Commit("last", "work/last", Store({{"work/last/model", "whole"}, {"work/notes", "old"}}));
  EXPECT_EQ(Resume(), (Files{{"work/last/model", "whole"}, {"work/notes", "new"}}));
  EXPECT_EQ(resumed_.checkpoint, "work/last");
}

TEST_F(SnapshotTest, TheFirstReleasesTreesLieInTheCheckpointFolder) {
  spec_.set_checkpoint_dir("out");
  saved_.add_folder_trees(StoreAsInFirstRelease({{"notes", "n"}}));
  Commit("a", "", StoreAsInFirstRelease({{"a/model", "1"}}));
  Commit("b", "", StoreAsInFirstRelease({{"b/model", "2"}}));
  EXPECT_EQ(Resume(),
            (Files{{"work/out/a/model", "1"}, {"work/out/b/model", "2"}, {"work/out/notes", "n"}}));
  EXPECT_EQ(resumed_.checkpoint, "work/out/b");
}

TEST_F(SnapshotTest, ChangesAndDeletionsOfAnyNodeCountAndNoFileIsDropped) {
  saved_.add_folder_trees(Store({{"work/a", "=old"}, {"work/gone", "=old"}, {"work/c", "0"}}));
  saved_.add_folder_trees(Store({{"work/a", "new"}, {"work/c", "1"}}));
  saved_.add_folder_nodes("first");
  saved_.add_folder_nodes("second");
  EXPECT_EQ(Resume(), (Files{{"nodes/second/work/c", "1"}, {"work/a", "new"}, {"work/c", "0"}}));
}

TEST_F(SnapshotTest, HalfOfACheckpointFolderIsLeftOut) {
  const Files whole = {{"work/step-9/model", "m"}, {"work/step-9/optimizer", "o"}};
  Files left = whole;
  left["work/step-10/model"] = "n";
  saved_.add_folder_trees(Store(left));
  EXPECT_EQ(Resume(), whole);
  EXPECT_THAT(resumed_.warnings, ElementsAre(HasSubstr("step-10")));
}

TEST_F(SnapshotTest, AFolderThatLacksOnlyNotesIsWhole) {
  const Files left = {
      {"work/step-1/model", "m"}, {"work/step-1/eval.json", "e"}, {"work/step-2/model", "n"}};
  saved_.add_folder_trees(Store(left));
  EXPECT_EQ(Resume(), left);
}

TEST_F(SnapshotTest, ADamagedFileGivesWayToTheSaveBefore) {
  saved_.add_folder_trees(Store({{"work/ckpt.pt", "new"}}));
  saved_.add_earlier_trees(Store({{"work/ckpt.pt", "old"}}));
  EXPECT_EQ(Resume({DigestOf("new")}), (Files{{"work/ckpt.pt", "old"}}));
  EXPECT_THAT(resumed_.warnings, ElementsAre(HasSubstr("ckpt.pt")));
}

TEST_F(SnapshotTest, AFreshWorkdirKeepsOnlyTheCheckpoints) {
  spec_.set_checkpoint_dir("out");
  spec_.set_fresh_workdir(true);
  saved_.add_folder_trees(Store({{"work/out/ckpt", "c"}, {"work/notes", "n"}}));
  EXPECT_EQ(Resume(), (Files{{"work/out/ckpt", "c"}}));
}

}  // namespace
}  // namespace muster
