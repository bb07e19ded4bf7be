#include "common/files/pack.h"

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

constexpr PackFolder::Durability kFlushed = PackFolder::Durability::kFlushed;

SmallBlob Numbered(size_t number) {
  std::string content = absl::StrCat("<blob ", number, ">", std::string(number * 37 % 3000, 'x'));
  return {DigestOf(content), std::move(content)};
}

std::vector<SmallBlob> FirstBlobs(size_t count) {
  std::vector<SmallBlob> blobs;
  while (blobs.size() < count) blobs.push_back(Numbered(blobs.size()));
  return blobs;
}

std::string AllBytesIn(const fs::path& folder) {
  std::string bytes;
  for (const fs::path& path : ListFolder(folder)) bytes += *ReadFile(path, kGiB);
  return bytes;
}

TEST(PackFolder, HoldsWhatWasAddedAndErasesTheRestAcrossRestarts) {
  const ScratchFolder folder;
  const std::vector<SmallBlob> all = FirstBlobs(60);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::set<size_t> held;
  std::optional<PackFolder> packs;
  for (int round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    if (round % 5 == 0) packs.emplace(folder.path(), kFlushed);
    const bool adds = random() % 2 == 0;
    std::vector<SmallBlob> blobs;
    std::vector<std::string> digests;
    for (size_t i = 0; i < all.size(); ++i) {
      if (random() % 3 != 0) continue;
      blobs.push_back(all[i]);
      digests.push_back(all[i].digest);
      adds ? void(held.insert(i)) : void(held.erase(i));
    }
    ASSERT_TRUE((adds ? packs->Add(blobs) : packs->Remove(digests)).ok());
    const std::string on_disk = AllBytesIn(folder.path());
    PackFolder::Reader reader(*packs);
    for (size_t i = 0; i < all.size(); ++i) {
      EXPECT_EQ(reader.Read(all[i].digest).value_or(""), held.contains(i) ? all[i].content : "");
      EXPECT_EQ(absl::StrContains(on_disk, absl::StrCat("<blob ", i, ">")), held.contains(i));
    }
    EXPECT_EQ(packs->List().size(), held.size());
  }
  std::vector<std::string> rest;
  rest.reserve(held.size());
  for (const size_t i : held) rest.push_back(all[i].digest);
  ASSERT_TRUE(packs->Remove(rest).ok());
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

// A damaged index entry is erased along with its blob, and must not take others with it.
TEST(PackFolder, AnyDamagedByteOfTheIndexOrContentCostsOneBlobAtMost) {
  const std::vector<SmallBlob> blobs = FirstBlobs(4);
  const ScratchFolder original;
  ASSERT_TRUE(PackFolder(original.path(), kFlushed).Add(blobs).ok());
  const std::string intact = AllBytesIn(original.path());
  const size_t index_start = intact.find(std::string_view(ToRaw(blobs[0].digest).data(), 32));
  for (size_t byte = index_start; byte < intact.size(); ++byte) {
    SCOPED_TRACE(byte);
    const ScratchFolder folder;
    std::string damaged = intact;
    damaged[byte] ^= 4;
    ASSERT_TRUE(WriteToFile(folder.path() / "1-a.pack", damaged).ok());
    PackFolder packs(folder.path(), PackFolder::Durability::kCache);
    PackFolder::Reader reader(packs);
    const auto is_intact = [&](const SmallBlob& blob) {
      const absl::StatusOr<std::string> content = reader.Read(blob.digest);
      EXPECT_EQ(content.value_or(blob.content), blob.content);
      EXPECT_EQ(packs.Find(blob.digest).has_value(), content.ok());
      return content.ok();
    };
    EXPECT_GE(std::ranges::count_if(blobs, is_intact), 3);
    EXPECT_GE(std::ranges::count_if(blobs, is_intact), 3);
  }
}

TEST(PackFolder, APackThatIsCutShortKeepsTheBlobsThatAreWhole) {
  const ScratchFolder folder;
  const std::vector<SmallBlob> blobs = FirstBlobs(3);
  ASSERT_TRUE(PackFolder(folder.path(), kFlushed).Add(blobs).ok());
  const fs::path pack = ListFolder(folder.path()).front();
  fs::resize_file(pack, fs::file_size(pack) - 1);
  PackFolder packs(folder.path(), kFlushed);
  PackFolder::Reader reader(packs);
  EXPECT_TRUE(absl::IsDataLoss(reader.Read(blobs[2].digest).status()));
  EXPECT_TRUE(absl::IsNotFound(reader.Read(blobs[2].digest).status()));
  EXPECT_EQ(reader.Read(blobs[1].digest).value_or(""), blobs[1].content);
}

}  // namespace
}  // namespace muster
