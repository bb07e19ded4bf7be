#include "trainer/data/hub/download.h"

#include <sys/file.h>

#include <chrono>
#include <thread>
#include <utility>

#include "common/text/units.h"
#include "common/training/input_error.h"
#include "trainer/data/checksum.h"
#include "trainer/data/files.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kLeastAnnouncedBytes = 16 << 20;
constexpr auto kReportInterval = std::chrono::seconds(5);

bool MatchesEtag(const fs::path& path, const RemoteFile& file) {
  if (file.etag.find_first_not_of("0123456789abcdef") != std::string::npos) return true;
  const auto matches = [&](const char* algorithm, const std::string& prefix) {
    return Checksum(algorithm).Add(prefix).AddFile(path).Finish() == file.etag;
  };
  if (file.etag.size() == 64) return matches("SHA256", "");
  if (file.etag.size() != 40) return true;
  // The hub gives Git's hash of a small file, and some mirrors the plain one.
  const std::string git_prefix = "blob " + std::to_string(file.size) + '\0';
  return matches("SHA1", git_prefix) || matches("SHA1", "");
}

// Not valid if the file system has no locks.
Fd TakeLock(const HttpClient& http, const fs::path& path, const RemoteFile& file) {
  fs::create_directories(path.parent_path());
  for (int tries = 1;; ++tries) {
    Fd lock = OrThrow(OpenFile(path, O_RDWR | O_CREAT, 0666));
    if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
      // Python's locks may be deleted on release.
      if (OrThrow(StatFile(lock, path)).st_nlink > 0) return lock;
    } else if (errno != EWOULDBLOCK) {
      return {};
    }
    if (tries == 40) http.Report("waiting for another process that is downloading " + file.name);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

void FetchRest(HttpClient& http, const RemoteFile& file, const Fd& partial, const fs::path& path) {
  int64_t have = OrThrow(StatFile(partial, path)).st_size;
  const auto start_over = [&] { OrThrow(TruncateFile(partial, have = 0, path)); };
  if (have > file.size) start_over();
  if (have < file.size && (have > 0 || file.size >= kLeastAnnouncedBytes)) {
    http.Report("downloading " + file.name + " (" + FormatBytes(file.size) + ")" +
                (have > 0 ? ", resuming after " + FormatBytes(have) : ""));
  }
  Clock::time_point reported = Clock::now();
  const auto attempt = [&] {
    if (have == file.size) return;
    bool is_first = true;
    const auto write = [&](long status, std::string_view bytes) {
      if (is_first && status != 206) start_over();  // The server ignores ranges.
      is_first = false;
      if (have + std::ssize(bytes) > file.size) {
        start_over();
        throw HubUnreachable("the hub sends more of " + file.name +
                             " than its size: check HF_ENDPOINT");
      }
      WriteAt(partial, have, bytes, path);
      have += std::ssize(bytes);
      if (Clock::now() - reported < kReportInterval) return;
      reported = Clock::now();
      http.Report(file.name + ": " + FormatBytes(have) + " of " + FormatBytes(file.size));
    };
    const HttpResponse response = http.Send({.path = file.path, .offset = have, .body = write});
    if (response.status == 416) start_over();
    if (have < file.size) {
      throw HubUnreachable("the download of " + file.name + " stopped after " + FormatBytes(have) +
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
  const Fd lock = TakeLock(http, cache.Lock(file.etag), file);
  if (is_there()) return;

  fs::create_directories(blob.parent_path());
  const fs::path path =
      lock.valid() ? fs::path(blob.string() + ".incomplete") : UniqueSibling(blob);
  const Fd partial = OrThrow(OpenFile(path, O_WRONLY | O_CREAT, 0666));
  for (int tries = 0; tries < 2; ++tries) {  // The part from an earlier run may be at fault.
    FetchRest(http, file, partial, path);
    if (MatchesEtag(path, file)) {
      OrThrow(SyncFile(partial, path));
      return fs::rename(path, blob);
    }
    OrThrow(TruncateFile(partial, 0, path));
  }
  fs::remove(path);
  throw InputError(file.name +
                   " does not match the hash that the hub gives for it, after two "
                   "downloads: check HF_ENDPOINT and any proxy");
}

}  // namespace muster
