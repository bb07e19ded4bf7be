#include "trainer/data/dataset/token_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <thread>

#include "common/training/input_error.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBufferBytes = 1 << 20;
constexpr std::string_view kSeal = "muster tokens, whole\n";

// Not /tmp, which is often kept in memory.
fs::path TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

bool TryLock(const OpenFile& file, int kind) {
  if (flock(file.descriptor(), kind | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  throw std::system_error(errno, std::generic_category(), "cannot lock " + file.path());
}

void RemoveIfUnused(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0) return;
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) unlink(path.c_str());
  close(descriptor);
}

}  // namespace

std::unique_ptr<TokenStore> TokenStore::Shared(uint64_t key,
                                               const std::function<void(TokenStore&)>& fill) try {
  const std::string prefix = "muster-tokens-" + std::to_string(geteuid()) + "-";
  const fs::path path = TemporaryFolder() / (prefix + std::to_string(key));
  for (const fs::path& other : fs::directory_iterator(TemporaryFolder())) {  // Left by killed runs.
    if (other != path && other.filename().string().starts_with(prefix)) RemoveIfUnused(other);
  }

  OpenFile opened(path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
  if (opened.Status().st_uid != geteuid()) {
    throw std::system_error(EPERM, std::generic_category(), "another user made " + path.string());
  }
  auto store = std::make_unique<TokenStore>();
  const OpenFile& file = store->file_.emplace(std::move(opened));
  // Readers hold a shared lock, and the one that fills the file an exclusive one.
  while (!TryLock(file, LOCK_SH) || !store->Adopt()) {
    flock(file.descriptor(), LOCK_UN);
    if (!TryLock(file, LOCK_EX)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    } else if (!store->Adopt()) {
      file.Truncate(0);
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
  if (!file_) return;
  flock(file_->descriptor(), LOCK_UN);
  RemoveIfUnused(file_->path());
}

bool TokenStore::Adopt() {
  const int64_t size = file_->Status().st_size - std::ssize(kSeal);
  std::string end(kSeal.size(), '\0');
  if (size >= 0) file_->Read(size, end);
  written_ = end == kSeal ? size : 0;
  return end == kSeal;
}

void TokenStore::Seal() {
  Flush();
  file_->Sync();
  file_->Write(written_, kSeal);
}

void TokenStore::Flush() {
  file_->Write(written_, buffer_);
  written_ += std::ssize(buffer_);
  buffer_.clear();
}

void TokenStore::AppendBytes(std::string_view bytes) {
  buffer_ += bytes;
  if (file_ && buffer_.size() >= kBufferBytes) Flush();
}

void TokenStore::ReadBytes(int64_t offset, std::span<char> bytes) const {
  const size_t count =
      file_ ? file_->Read(offset, bytes) : buffer_.copy(bytes.data(), bytes.size(), offset);
  if (count < bytes.size()) throw std::runtime_error("the file of the data's tokens was cut short");
}

}  // namespace muster
