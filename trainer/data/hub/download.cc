#include "trainer/data/hub/download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <chrono>
#include <fstream>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "common/training/input_error.h"
#include "common/training/open_file.h"
#include "common/training/strings.h"

namespace muster {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr int64_t kLeastAnnouncedBytes = 16 << 20;
constexpr auto kReportInterval = std::chrono::seconds(5);

std::string HashOf(const fs::path& path, const EVP_MD* kind, const std::string& prefix) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit(hash.get(), kind) != 1)
    throw std::runtime_error("OpenSSL cannot hash");
  EVP_DigestUpdate(hash.get(), prefix.data(), prefix.size());
  std::ifstream file(path, std::ios::binary);
  std::vector<char> block(1 << 20);
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
    EVP_DigestUpdate(hash.get(), block.data(), file.gcount());
  }
  std::vector<unsigned char> digest(EVP_MD_get_size(kind));
  EVP_DigestFinal(hash.get(), digest.data(), nullptr);
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : digest) text += {kHex[byte >> 4], kHex[byte & 0xF]};
  return text;
}

bool MatchesEtag(const fs::path& path, const RemoteFile& file) {
  if (file.etag.find_first_not_of("0123456789abcdef") != std::string::npos) return true;
  if (file.etag.size() == 64) return HashOf(path, EVP_sha256(), "") == file.etag;
  if (file.etag.size() != 40) return true;
  // The hub gives Git's hash of a small file, and some mirrors the plain one.
  const std::string git_prefix = "blob " + std::to_string(file.size) + '\0';
  return HashOf(path, EVP_sha1(), git_prefix) == file.etag ||
         HashOf(path, EVP_sha1(), "") == file.etag;
}

// Nothing if the file system has no locks.
std::optional<OpenFile> TakeLock(const HttpClient& http, const fs::path& path,
                                 const RemoteFile& file) {
  fs::create_directories(path.parent_path());
  for (int tries = 1;; ++tries) {
    OpenFile lock(path, O_RDWR | O_CREAT, 0666);
    if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) == 0) {
      if (lock.Status().st_nlink > 0) return lock;  // Python's locks may be deleted on release.
    } else if (errno != EWOULDBLOCK) {
      return std::nullopt;
    }
    if (tries == 40) http.Report("waiting for another process that is downloading " + file.name);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

void FetchRest(HttpClient& http, const RemoteFile& file, const OpenFile& partial) {
  int64_t have = partial.Status().st_size;
  if (have > file.size) partial.Truncate(have = 0);
  if (have < file.size && (have > 0 || file.size >= kLeastAnnouncedBytes)) {
    http.Report("downloading " + file.name + " (" + SizeText(file.size) + ")" +
                (have > 0 ? ", resuming after " + SizeText(have) : ""));
  }
  Clock::time_point reported = Clock::now();
  const auto attempt = [&] {
    if (have == file.size) return;
    bool is_first = true;
    const auto write = [&](long status, std::string_view bytes) {
      if (is_first && status != 206) partial.Truncate(have = 0);  // The server ignores ranges.
      is_first = false;
      if (have + std::ssize(bytes) > file.size) {
        partial.Truncate(have = 0);
        throw HubUnreachable("the hub sends more of " + file.name +
                             " than its size: check HF_ENDPOINT");
      }
      partial.Write(have, bytes);
      have += std::ssize(bytes);
      if (Clock::now() - reported < kReportInterval) return;
      reported = Clock::now();
      http.Report(file.name + ": " + SizeText(have) + " of " + SizeText(file.size));
    };
    const HttpResponse response = http.Send({.path = file.path, .offset = have, .body = write});
    if (response.status == 416) partial.Truncate(have = 0);
    if (have < file.size) {
      throw HubUnreachable("the download of " + file.name + " stopped after " + SizeText(have) +
                           " with HTTP " + std::to_string(response.status) + ": try again later");
    }
  };
  http.Retry(attempt, have);
}

}  // namespace

void Download(HttpClient& http, const RepositoryCache& cache, const RemoteFile& file) {
  const fs::path blob = cache.Blob(file.etag);
  const auto is_there = [&] {
    return fs::exists(blob) && std::cmp_equal(fs::file_size(blob), file.size);
  };
  if (is_there()) return;
  const std::optional<OpenFile> lock = TakeLock(http, cache.Lock(file.etag), file);
  if (is_there()) return;

  fs::create_directories(blob.parent_path());
  const fs::path path = lock ? fs::path(blob.string() + ".incomplete") : UniqueSibling(blob);
  const OpenFile partial(path, O_WRONLY | O_CREAT, 0666);
  for (int tries = 0; tries < 2; ++tries) {  // The part from an earlier run may be at fault.
    FetchRest(http, file, partial);
    if (MatchesEtag(path, file)) {
      partial.Sync();
      return fs::rename(path, blob);
    }
    partial.Truncate(0);
  }
  fs::remove(path);
  throw InputError(file.name +
                   " does not match the hash that the hub gives for it, after two "
                   "downloads: check HF_ENDPOINT and any proxy");
}

}  // namespace muster
