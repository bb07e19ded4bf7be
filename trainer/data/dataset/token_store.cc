#include "trainer/data/dataset/token_store.h"

#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "common/training/input_error.h"
#include "trainer/data/files.h"

namespace muster {
namespace {

constexpr size_t kBufferBytes = 1 << 20;
constexpr std::string_view kSeal = "muster tokens, whole\n";

// Not /tmp, which is often kept in memory.
fs::path TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

void RemoveIfUnused(const fs::path& path) {
  const absl::StatusOr<Fd> file = OpenFile(path, O_RDWR | O_NOFOLLOW);
  if (file.ok() && flock(file->get(), LOCK_EX | LOCK_NB) == 0) unlink(path.c_str());
}

}  // namespace

std::unique_ptr<TokenStore> TokenStore::Shared(uint64_t key,
                                               const std::function<void(TokenStore&)>& fill) try {
  const std::string prefix = "muster-tokens-" + std::to_string(geteuid()) + "-";
  const fs::path path = TemporaryFolder() / (prefix + std::to_string(key));
  for (const fs::path& other : fs::directory_iterator(TemporaryFolder())) {  // Left by killed runs.
    if (other != path && other.filename().string().starts_with(prefix)) RemoveIfUnused(other);
  }

  Fd opened = OrThrow(OpenFile(path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600));
  if (OrThrow(StatFile(opened, path)).st_uid != geteuid()) {
    throw std::system_error(EPERM, std::generic_category(), "another user made " + path.string());
  }
  auto store = std::make_unique<TokenStore>();
  store->path_ = path;
  const Fd& file = store->file_ = std::move(opened);
  const auto try_lock = [&](int kind) {
    if (flock(file.get(), kind | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) OrThrow(FileError("lock", path));
    return false;
  };
  // Readers hold a shared lock, and the one that fills the file an exclusive one.
  while (!try_lock(LOCK_SH) || !store->Adopt()) {
    flock(file.get(), LOCK_UN);
    if (!try_lock(LOCK_EX)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    } else if (!store->Adopt()) {
      OrThrow(TruncateFile(file, 0, path));
      fill(*store);
      store->Seal();
    }
  }
  return store;
} catch (const std::system_error& error) {
  throw InputError(std::string("cannot keep the data's tokens on disk: ") + error.what() +
                   "; set TMPDIR to a folder with room for 4 bytes a token");
}

TokenStore::~TokenStore() {
  if (!file_.valid()) return;
  flock(file_.get(), LOCK_UN);
  RemoveIfUnused(path_);
}

bool TokenStore::Adopt() {
  const int64_t size = OrThrow(StatFile(file_, path_)).st_size - std::ssize(kSeal);
  const bool is_sealed = size >= 0 && OrThrow(ReadAt(file_, size, kSeal.size(), path_)) == kSeal;
  written_ = is_sealed ? size : 0;
  return is_sealed;
}

void TokenStore::Seal() {
  Flush();
  OrThrow(SyncFile(file_, path_));
  WriteAt(file_, written_, kSeal, path_);
}

void TokenStore::Flush() {
  WriteAt(file_, written_, buffer_, path_);
  written_ += std::ssize(buffer_);
  buffer_.clear();
}

void TokenStore::AppendBytes(std::string_view bytes) {
  buffer_ += bytes;
  if (file_.valid() && buffer_.size() >= kBufferBytes) Flush();
}

void TokenStore::ReadBytes(int64_t offset, std::span<char> bytes) const {
  const size_t count = file_.valid() ? OrThrow(ReadInto(file_, offset, bytes, path_))
                                     : buffer_.copy(bytes.data(), bytes.size(), offset);
  if (count < bytes.size()) throw std::runtime_error("the file of the data's tokens was cut short");
}

}  // namespace muster
