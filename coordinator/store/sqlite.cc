#include "coordinator/store/sqlite.h"

#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::sqlite {
namespace {

// SQLite takes a null pointer for NULL, even with a length of 0.
const char* NotNull(std::string_view text) { return text.empty() ? "" : text.data(); }

int Bind(sqlite3_stmt* statement, int index, const Parameter& parameter) {
  if (const auto* number = std::get_if<int64_t>(&parameter)) {
    return sqlite3_bind_int64(statement, index, *number);
  }
  if (const auto* text = std::get_if<std::string_view>(&parameter)) {
    return sqlite3_bind_text64(statement, index, NotNull(*text), text->size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  }
  const std::string_view bytes = std::get<Blob>(parameter).bytes;
  return sqlite3_bind_blob64(statement, index, NotNull(bytes), bytes.size(), SQLITE_STATIC);
}

}  // namespace

int64_t Row::Integer(int column) const { return sqlite3_column_int64(statement_, column); }

std::string_view Row::Bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

void Database::Closer::operator()(sqlite3* handle) const { sqlite3_close_v2(handle); }
void Database::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

absl::StatusOr<Database> Database::Open(const fs::path& path) {
  // Made here, so that it and the journals that copy its mode are private.
  RETURN_IF_ERROR(OpenFile(path, O_RDWR | O_CREAT).status());
  Database database;
  database.path_ = path;
  sqlite3* handle = nullptr;
  const int result = sqlite3_open_v2(fs::absolute(path).c_str(), &handle,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  database.handle_.reset(handle);
  if (result != SQLITE_OK) return database.LastError();
  sqlite3_busy_timeout(handle, 10'000);  // A backup may be reading.
  return database;
}

absl::Status Database::Run(std::string_view sql, const std::vector<Parameter>& parameters,
                           const RowReader& read) {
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
    const int result = sqlite3_step(statement);
    if (result == SQLITE_DONE) return absl::OkStatus();
    if (result != SQLITE_ROW) return LastError();
    if (read && !read(Row(statement))) return absl::OkStatus();
  }
}

absl::StatusOr<int64_t> Database::Integer(std::string_view sql) {
  int64_t value = 0;
  RETURN_IF_ERROR(Run(sql, {}, [&](const Row& row) {
    value = row.Integer(0);
    return false;
  }));
  return value;
}

absl::Status Database::RunScript(const std::string& sql) {
  const int result = sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr);
  return result == SQLITE_OK ? absl::OkStatus() : LastError();
}

bool Database::InTransaction() const { return sqlite3_get_autocommit(handle_.get()) == 0; }

absl::Status Database::LastError() const {
  return absl::InternalError(absl::StrCat("cannot use the store ", Printable(path_.native()), ": ",
                                          sqlite3_errmsg(handle_.get())));
}

}  // namespace muster::sqlite
