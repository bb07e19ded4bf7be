#include "coordinator/store/sqlite.h"

#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/os/files.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "coordinator/blobs/disk_space.h"

namespace muster::sql {
namespace {

// Four times what the write-ahead log usually reaches.
constexpr int64_t kReserveBytes = 16 * kMiB;

// SQLite takes a null pointer for NULL, even with a length of 0.
const char* NotNull(std::string_view text) { return text.empty() ? "" : text.data(); }

int Bind(sqlite3_stmt* statement, int index, const Value& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, *number);
  }
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, index, NotNull(*text), text->size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  }
  if (const auto* blob = std::get_if<Blob>(&value)) {
    return sqlite3_bind_blob64(statement, index, NotNull(blob->bytes), blob->bytes.size(),
                               SQLITE_STATIC);
  }
  return sqlite3_bind_null(statement, index);
}

class SqliteRow final : public Row {
 public:
  explicit SqliteRow(sqlite3_stmt* statement) : statement_(statement) {}

  int size() const override { return sqlite3_column_count(statement_); }
  std::string_view Name(int column) const override {
    return sqlite3_column_name(statement_, column);
  }
  Value At(int column) const override {
    const int type = sqlite3_column_type(statement_, column);
    if (type == SQLITE_NULL) return {};
    if (type == SQLITE_INTEGER) return int64_t{sqlite3_column_int64(statement_, column)};
    const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
    return std::string_view(data, sqlite3_column_bytes(statement_, column));
  }

 private:
  sqlite3_stmt* statement_;
};

class Sqlite final : public Database {
 public:
  explicit Sqlite(const fs::path& path)
      : path_(fs::absolute(path)), name_(Printable(path.native())) {}

  absl::Status Connect() {
    // Made here, so that it and the journals that copy its mode are private. One that exists is
    // not opened, since closing it would drop the locks of this process's other connections.
    if (std::error_code ignored; !fs::exists(path_, ignored)) {
      RETURN_IF_ERROR(OpenFile(path_, O_RDWR | O_CREAT).status());
    }
    sqlite3* handle = nullptr;
    const int result = sqlite3_open_v2(path_.c_str(), &handle,
                                       SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
    handle_.reset(handle);
    if (result != SQLITE_OK) return LastError();
    sqlite3_busy_timeout(handle, 10'000);
    return absl::OkStatus();
  }

  const std::string& name() const override { return name_; }

  absl::Status Run(std::string_view sql, const Values& parameters = {},
                   const RowReader& read = nullptr) override {
    const bool was_in_transaction = InTransaction();
    absl::Status status = Step(sql, parameters, read);
    // Some errors make SQLite roll back, also those of a read.
    if (was_in_transaction && !InTransaction()) failure_.Update(status);
    return status;
  }

  absl::Status RunScript(const std::string& sql) override {
    absl::Status status = Execute(absl::StrCat("BEGIN;", sql, "; COMMIT"));
    if (!status.ok()) Rollback();
    return status;
  }

  void Change(std::string_view sql, const Values& parameters = {}) override {
    if (failure_.ok() && !InTransaction()) failure_ = Begin();
    if (failure_.ok()) failure_ = Step(sql, parameters);
  }

  absl::Status Commit() override {
    absl::Status status = failure_;
    if (status.ok() && InTransaction()) status = Step("COMMIT");
    if (!status.ok()) Rollback();
    return status;
  }

  void Rollback() override {
    if (InTransaction()) Step("ROLLBACK").IgnoreError();
    failure_ = absl::OkStatus();
  }

  absl::Status BeginSnapshot() override { return Step("BEGIN"); }

  absl::Status Scan(std::string_view table, const RowReader& read) override {
    return Run(absl::StrCat("SELECT * FROM ", table), {}, read);
  }

  absl::StatusOr<std::set<std::string>> BlobColumns(std::string_view table) override {
    std::set<std::string> columns;
    RETURN_IF_ERROR(Run("SELECT name FROM pragma_table_info(?) WHERE type = 'BLOB'", {table},
                        [&](const Row& row) { return columns.emplace(row.Bytes(0)).second; }));
    return columns;
  }

  absl::StatusOr<int64_t> SchemaVersion() override { return Integer("PRAGMA user_version"); }

  absl::Status Migrate(std::string_view script, int64_t version) override {
    return RunScript(absl::StrCat(script, "PRAGMA user_version = ", version));
  }

  // A commit only appends to the write-ahead log. With blocks set aside for that file, which
  // nobody else can take, commits go on for a long while on a disk that is full.
  absl::Status PrepareToWrite() override {
    int keep_log = 1;
    sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_PERSIST_WAL, &keep_log);
    RETURN_IF_ERROR(Execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"));
    RETURN_IF_ERROR(Execute("PRAGMA cache_size = -16000"));  // In KiB, for the indexes by id.
    RETURN_IF_ERROR(SchemaVersion().status());               // The first read makes the log.
    if (const absl::StatusOr<Fd> log = OpenFile(path_.native() + "-wal", O_WRONLY); log.ok()) {
      ::fallocate(log->get(), FALLOC_FL_KEEP_SIZE, 0, kReserveBytes);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<absl::Time> Now() override { return absl::Now(); }

 private:
  struct Closer {
    void operator()(sqlite3* handle) const { sqlite3_close_v2(handle); }
    void operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }
  };

  absl::Status Begin() {
    RETURN_IF_ERROR(Step("BEGIN IMMEDIATE"));
    if (required_epoch() == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const int64_t epoch, Integer("SELECT value FROM epoch"));
    return epoch == required_epoch() ? absl::OkStatus() : Deposed();
  }

  // Each statement is prepared once and kept.
  absl::Status Step(std::string_view sql, const Values& parameters = {},
                    const RowReader& read = nullptr) {
    std::unique_ptr<sqlite3_stmt, Closer>& kept = statements_[sql];
    if (kept == nullptr) {
      sqlite3_stmt* prepared = nullptr;
      if (sqlite3_prepare_v3(handle_.get(), sql.data(), static_cast<int>(sql.size()),
                             SQLITE_PREPARE_PERSISTENT, &prepared, nullptr) != SQLITE_OK) {
        return LastError();
      }
      kept.reset(prepared);
    }
    sqlite3_stmt* statement = kept.get();
    const absl::Cleanup reset = [statement] { sqlite3_reset(statement); };
    for (int i = 0; i < std::ssize(parameters); ++i) {
      if (Bind(statement, i + 1, parameters[i]) != SQLITE_OK) return LastError();
    }
    for (;;) {
      errno = 0;
      const int result = sqlite3_step(statement);
      if (result == SQLITE_DONE) return absl::OkStatus();
      if (result != SQLITE_ROW) return LastError();
      if (read && !read(SqliteRow(statement))) return absl::OkStatus();
    }
  }

  absl::Status Execute(const std::string& sql) {
    const int result = sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr);
    return result == SQLITE_OK ? absl::OkStatus() : LastError();
  }

  bool InTransaction() const { return sqlite3_get_autocommit(handle_.get()) == 0; }

  absl::Status LastError() const {
    // SQLite calls only ENOSPC full, and does not keep the cause of a commit's failure.
    const bool has_no_room = MeansNoRoom(errno);
    const int code = sqlite3_errcode(handle_.get());
    if (code == SQLITE_FULL || (code == SQLITE_IOERR && has_no_room)) {
      return DiskFull(absl::StrCat("the store ", name_, " cannot grow"));
    }
    return absl::InternalError(
        absl::StrCat("cannot use the store ", name_, ": ", sqlite3_errmsg(handle_.get())));
  }

  const fs::path path_;
  const std::string name_;
  std::unique_ptr<sqlite3, Closer> handle_;
  absl::flat_hash_map<std::string, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
  absl::Status failure_;  // Of the open transaction.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> OpenSqlite(const fs::path& path) {
  auto database = std::make_unique<Sqlite>(path);
  RETURN_IF_ERROR(database->Connect());
  return database;
}

}  // namespace muster::sql
