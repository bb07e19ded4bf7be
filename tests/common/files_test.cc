#include <openssl/crypto.h>

#include "common/files/digest.h"
#include "common/files/scan.h"
#include "common/files/unpack.h"
#include "common/os/host_lock.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

v1::FileEntry File(const std::string& path, std::string_view content = "") {
  v1::FileEntry entry;
  entry.set_path(path);
  entry.set_digest(DigestOf(content));
  return entry;
}

absl::StatusOr<Tree> TreeWith(const std::vector<v1::FileEntry>& entries) {
  return ToTree({entries.begin(), entries.end()});
}

TEST(Unpacker, ADamagedBlobLeavesNoFile) {
  const ScratchFolder folder;
  const Tree tree = *TreeWith({File("model", "right")});
  {
    Unpacker unpacker(tree, folder.path());
    ASSERT_TRUE(unpacker.Start().ok());
    v1::BlobChunk chunk;
    chunk.set_digest(DigestOf("right"));
    chunk.set_data("wrong");
    chunk.set_last(true);
    EXPECT_TRUE(absl::IsDataLoss(unpacker.Accept(chunk)));
  }
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(Unpacker, NeverWritesThroughALinkThatWasThere) {
  const ScratchFolder folder;
  const ScratchFolder elsewhere;
  fs::create_directory_symlink(elsewhere.path(), folder.path() / "out");
  const Tree tree = *TreeWith({File("out/model")});
  EXPECT_FALSE(Unpacker(tree, folder.path()).Start().ok());
}

TEST(HostLock, HasOneHolderAndEndsWithIt) {
  const std::string name = "test/" + RandomHex(8);
  std::optional<Fd> lock = TryHostLock(name);
  EXPECT_TRUE(lock && IsHostLockHeld(name) && !TryHostLock(name));
  lock.reset();
  EXPECT_FALSE(IsHostLockHeld(name));
}

TEST(OpenSslDeathTest, IsNotTornDownUnderThreadsThatOutliveMain) {
  const auto exit_after_use = [] {
    DigestOf("");
    ::OPENSSL_atexit([] { ::_exit(1); });
    std::exit(0);
  };
  EXPECT_EXIT(exit_after_use(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace muster
