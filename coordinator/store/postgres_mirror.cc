// A file's row at -1 lists the digests of its segments, which are the objects state/NAME/DIGEST.
// Its other rows hold bytes from `start` on, and may overlap. Every change is one statement, so a
// leader that is paused holds no lock.
#include "coordinator/store/postgres_mirror.h"

#include <array>
#include <map>
#include <set>

#include "absl/hash/hash.h"
#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/files/digest.h"
#include "common/os/task_window.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "coordinator/store/list_all.h"
#include "coordinator/store/postgres.h"

namespace muster {
namespace {

constexpr int64_t kSegmentBytes = kMiB;
constexpr size_t kDigestDigits = 64;
constexpr size_t kMostSegmentsAtOnce = 16;
constexpr absl::Duration kPauseAfterFailure = absl::Seconds(30);

constexpr char kMirrorTable[] = R"sql(
  CREATE TABLE IF NOT EXISTS state_files (
    name BYTEA NOT NULL,
    start BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (name, start));
)sql";

// A retry may bring more than its first try, or be overtaken by it.
constexpr std::string_view kAppendRow = R"sql(
  INSERT INTO state_files SELECT ?, ?, ? WHERE (SELECT term FROM lease) = ?
  ON CONFLICT (name, start) DO UPDATE SET data = CASE
    WHEN length(excluded.data) >= length(state_files.data) THEN excluded.data
    ELSE state_files.data END
  RETURNING 1
)sql";

// Sets the segments, and drops the rows that they cover.
constexpr std::string_view kSetSegments = R"sql(
  WITH given (file, segments, size) AS (SELECT ?, ?, ? WHERE (SELECT term FROM lease) = ?),
  dropped AS (DELETE FROM state_files USING given
              WHERE name = file AND start >= 0 AND start + length(data) <= size)
  INSERT INTO state_files SELECT file, -1, segments FROM given
  ON CONFLICT (name, start) DO UPDATE SET data = excluded.data RETURNING 1
)sql";

constexpr std::string_view kReplaceRows = R"sql(
  WITH given (file, segments, size, tail) AS (SELECT ?, ?, ?, ? WHERE (SELECT term FROM lease) = ?),
  dropped AS (DELETE FROM state_files USING given WHERE name = file AND start NOT IN (-1, size))
  INSERT INTO state_files SELECT file, -1, segments FROM given
    UNION ALL SELECT file, size, tail FROM given
  ON CONFLICT (name, start) DO UPDATE SET data = excluded.data RETURNING 1
)sql";

// For a name and those under it. '0' follows '/'.
constexpr std::string_view kIsUnder = "(name = ? OR (name >= ? AND name < ?))";

struct NameRange {
  explicit NameRange(const std::string& own) : name(own), first(own + "/"), end(own + "0") {}
  sql::Values Values() const { return {name, first, end}; }

  std::string name;
  std::string first;
  std::string end;
};

int64_t BytesIn(std::string_view segments) {
  return static_cast<int64_t>(segments.size() / kDigestDigits) * kSegmentBytes;
}

std::string SegmentKey(std::string_view name, std::string_view digest) {
  return absl::StrCat("state/", name, "/", digest);
}

absl::Status WriteAtOffset(const Fd& file, int64_t offset, std::string_view data,
                           const fs::path& path) {
  if (::lseek(file.get(), offset, SEEK_SET) < 0) return FileError("write", path);
  return WriteAll(file, data, path);
}

class PostgresMirror final : public StateMirror {
 public:
  explicit PostgresMirror(MirrorOptions options) : options_(std::move(options)) {}

  absl::Status MakeTable() { return Run("", kMirrorTable, {}); }

  absl::Status Append(const fs::path& file, int64_t offset, std::string_view data) override {
    const std::string name = NameOf(file);
    if (IsStale(name)) RETURN_IF_ERROR(SaveFile(file));
    RETURN_IF_ERROR(Change(name, kAppendRow, {name, offset, sql::Blob{data}}));
    if (IsDueForSegments(name, offset, offset + std::ssize(data))) {
      const absl::Status moved = MoveIntoSegments(file);
      LOG_IF_EVERY_N_SEC(WARNING, !moved.ok(), 60)
          << "jobs' output stays in the database for now: " << moved.message();
      const absl::MutexLock lock(mutex_);
      moving_.erase(name);
      if (moved.ok()) due_.erase(name);
      if (!moved.ok()) next_move_ = absl::Now() + kPauseAfterFailure;
    }
    return absl::OkStatus();
  }

  absl::Status Save(const fs::path& path) override {
    std::error_code ignored;
    if (fs::is_regular_file(fs::symlink_status(path, ignored))) return SaveFile(path);
    if (!fs::is_directory(path, ignored)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<fs::path> entries, ListAll(path));
    for (const fs::path& entry : entries) RETURN_IF_ERROR(Save(entry));
    return absl::OkStatus();
  }

  absl::Status Remove(const fs::path& path) override {
    const NameRange range(NameOf(path));
    std::vector<std::string> segmented;
    RETURN_IF_ERROR(Run(range.name,
                        absl::StrCat("SELECT name FROM state_files WHERE start = -1 AND "
                                     "length(data) > 0 AND ",
                                     kIsUnder),
                        range.Values(), [&](const sql::Row& row) {
                          segmented.emplace_back(row.Bytes(0));
                          return true;
                        }));
    // First, so that the rows lead to whatever a failure leaves.
    if (!segmented.empty()) {
      RETURN_IF_ERROR(Change(range.name, "SELECT 1 FROM lease WHERE term = ?", {}));
      RETURN_IF_ERROR(DeleteUnder(*options_.bucket, SegmentKey(range.name, "")));
    }
    sql::Values values = range.Values();
    values.emplace_back(options_.term);
    return Run(range.name,
               absl::StrCat("DELETE FROM state_files WHERE ", kIsUnder,
                            " AND (SELECT term FROM lease) = ?"),
               values);
  }

  absl::Status Fetch(const fs::path& path) override {
    const NameRange range(NameOf(path));
    std::map<std::string, std::map<int64_t, std::string>> files;
    RETURN_IF_ERROR(Run(range.name,
                        absl::StrCat("SELECT name, start, data FROM state_files WHERE ", kIsUnder),
                        range.Values(), [&](const sql::Row& row) {
                          files[std::string(row.Bytes(0))][row.Integer(1)] = row.Bytes(2);
                          return true;
                        }));
    RemoveAll(path);
    for (const auto& [name, rows] : files) {
      if (!absl::StrContains(name, "..")) RETURN_IF_ERROR(WriteOut(name, rows));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> NamesIn(const fs::path& folder) override {
    const NameRange range(NameOf(folder));
    std::set<std::string> names;
    RETURN_IF_ERROR(Run(range.name,
                        absl::StrCat("SELECT DISTINCT name FROM state_files WHERE ", kIsUnder),
                        range.Values(), [&](const sql::Row& row) {
                          std::string_view rest = row.Bytes(0);
                          rest.remove_prefix(std::min(rest.size(), range.first.size()));
                          if (!rest.empty()) names.emplace(rest.substr(0, rest.find('/')));
                          return true;
                        }));
    return std::vector(names.begin(), names.end());
  }

 private:
  struct Connection {
    absl::Mutex mutex;
    std::unique_ptr<sql::Database> database ABSL_GUARDED_BY(mutex);
  };

  std::string NameOf(const fs::path& path) const {
    const auto normal = [](const fs::path& given) {
      return fs::absolute(given).lexically_normal();
    };
    return normal(path).lexically_relative(normal(options_.root));
  }

  absl::Status Run(std::string_view name, std::string_view statement, const sql::Values& values,
                   const sql::RowReader& read = nullptr) {
    Connection& connection = connections_[absl::HashOf(name) % connections_.size()];
    const absl::MutexLock lock(connection.mutex);
    if (connection.database == nullptr) {
      ASSIGN_OR_RETURN(connection.database, sql::OpenPostgres(options_.store_url));
    }
    return connection.database->Run(statement, values, read);
  }

  // For a statement whose last parameter is the term, and that returns a row if it is the lease's.
  absl::Status Change(std::string_view name, std::string_view statement, sql::Values values) {
    values.emplace_back(options_.term);
    bool is_leading = false;
    RETURN_IF_ERROR(Run(name, statement, values, [&](const sql::Row& /*row*/) {
      is_leading = true;
      return true;
    }));
    return is_leading ? absl::OkStatus() : sql::Deposed();
  }

  absl::StatusOr<std::string> SegmentsOf(const std::string& name) {
    std::string segments;
    RETURN_IF_ERROR(Run(name, "SELECT data FROM state_files WHERE name = ? AND start = -1", {name},
                        [&](const sql::Row& row) {
                          segments = row.Bytes(0);
                          return true;
                        }));
    return segments;
  }

  // Adds to `segments` those that the file has after them. Returns the rest of the file.
  absl::StatusOr<std::string> PutSegments(const fs::path& path, std::string& segments) {
    ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDONLY));
    TaskWindow<absl::Status> puts(kMostSegmentsAtOnce, 0);
    for (;;) {
      ASSIGN_OR_RETURN(std::string data, ReadAt(file, BytesIn(segments), kSegmentBytes, path));
      if (std::ssize(data) < kSegmentBytes) {
        while (!puts.empty()) RETURN_IF_ERROR(puts.Take());
        return data;
      }
      const std::string digest = DigestOf(data);
      segments += digest;
      if (!puts.HasRoomFor(0)) RETURN_IF_ERROR(puts.Take());
      puts.Start(0, [this, key = SegmentKey(NameOf(path), digest), data = std::move(data)] {
        return options_.bucket->Put(key, data);
      });
    }
  }

  bool IsStale(const std::string& name) {
    const absl::MutexLock lock(mutex_);
    return stale_.contains(name);
  }

  // An append that fills a segment makes the next one due, which finds those bytes in the file.
  bool IsDueForSegments(const std::string& name, int64_t offset, int64_t end) {
    const absl::MutexLock lock(mutex_);
    const bool was_due = due_.contains(name);
    const bool fills_segment = offset / kSegmentBytes != end / kSegmentBytes;
    if (fills_segment) due_.insert(name);
    return (was_due || (fills_segment && offset >= kSegmentBytes)) && absl::Now() >= next_move_ &&
           moving_.insert(name).second;
  }

  absl::Status MoveIntoSegments(const fs::path& file) {
    const std::string name = NameOf(file);
    ASSIGN_OR_RETURN(std::string segments, SegmentsOf(name));
    RETURN_IF_ERROR(PutSegments(file, segments).status());
    return Change(name, kSetSegments, {name, sql::Blob{segments}, BytesIn(segments)});
  }

  absl::Status SaveFile(const fs::path& file) {
    const std::string name = NameOf(file);
    const absl::Status saved = ReplaceRows(file, name);
    const absl::MutexLock lock(mutex_);
    if (saved.ok()) {
      stale_.erase(name);
    } else {
      stale_.insert(name);
    }
    return saved;
  }

  absl::Status ReplaceRows(const fs::path& file, const std::string& name) {
    ASSIGN_OR_RETURN(const std::string before, SegmentsOf(name));
    std::string segments;
    ASSIGN_OR_RETURN(const std::string tail, PutSegments(file, segments));
    RETURN_IF_ERROR(Change(name, kReplaceRows,
                           {name, sql::Blob{segments}, BytesIn(segments), sql::Blob{tail}}));
    std::vector<std::string> unused;
    for (size_t at = 0; at < before.size(); at += kDigestDigits) {
      const std::string digest = before.substr(at, kDigestDigits);
      if (!absl::StrContains(segments, digest)) unused.push_back(SegmentKey(name, digest));
    }
    options_.bucket->Delete(unused).IgnoreError();
    return absl::OkStatus();
  }

  // A segment that is lost leaves zeros, which the file's readers take for damage.
  absl::StatusOr<std::string> GetSegment(const std::string& name, const std::string& digest) const {
    const std::string key = SegmentKey(name, digest);
    absl::StatusOr<std::string> data = options_.bucket->Get(key, 0, kSegmentBytes);
    if (data.ok() ? DigestOf(*data) == digest : !absl::IsNotFound(data.status())) return data;
    LOG(ERROR) << Printable(key) << " in " << options_.bucket->url() << " is damaged or missing";
    return std::string(kSegmentBytes, '\0');
  }

  absl::Status WriteOut(const std::string& name, const std::map<int64_t, std::string>& rows) const {
    const fs::path path = options_.root / name;
    RETURN_IF_ERROR(MakeFolders(path.parent_path(), 0700));
    ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC));
    std::string_view segments = rows.contains(-1) ? std::string_view(rows.at(-1)) : "";
    TaskWindow<absl::StatusOr<std::string>> gets(kMostSegmentsAtOnce, 0);
    while (segments.size() >= kDigestDigits || !gets.empty()) {
      if (segments.size() >= kDigestDigits && gets.HasRoomFor(0)) {
        gets.Start(0, [this, &name, digest = std::string(segments.substr(0, kDigestDigits))] {
          return GetSegment(name, digest);
        });
        segments.remove_prefix(kDigestDigits);
      } else {
        ASSIGN_OR_RETURN(const std::string data, gets.Take());
        RETURN_IF_ERROR(WriteAll(file, data, path));
      }
    }
    for (const auto& [start, data] : rows) {
      if (start >= 0) RETURN_IF_ERROR(WriteAtOffset(file, start, data, path));
    }
    return absl::OkStatus();
  }

  const MirrorOptions options_;
  std::array<Connection, 4> connections_;
  absl::Mutex mutex_;
  // These are by name. A stale file has been rewritten, and could not be saved.
  std::set<std::string> stale_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> due_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> moving_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_move_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace

absl::StatusOr<std::unique_ptr<StateMirror>> OpenPostgresMirror(MirrorOptions options) {
  auto mirror = std::make_unique<PostgresMirror>(std::move(options));
  RETURN_IF_ERROR(mirror->MakeTable());
  return mirror;
}

absl::StatusOr<std::string> ReadMirrored(sql::Database& database, std::string_view name) {
  std::string content;
  RETURN_IF_ERROR(database.Run("SELECT data FROM state_files WHERE name = ? AND start = 0", {name},
                               [&](const sql::Row& row) {
                                 content = row.Bytes(0);
                                 return true;
                               }));
  return content;
}

}  // namespace muster
