// The little of SQLite that the store needs, with statuses for errors. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/os/files.h"

struct sqlite3;
struct sqlite3_stmt;

namespace muster::sqlite {

struct Blob {
  std::string_view bytes;
};
using Parameter = std::variant<int64_t, std::string_view, Blob>;

class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

  int64_t Integer(int column) const;
  // Text or a blob; valid until the next row.
  std::string_view Bytes(int column) const;

 private:
  sqlite3_stmt* statement_;
};

class Database {
 public:
  // Returns false to skip the remaining rows.
  using RowReader = std::function<bool(const Row&)>;

  static absl::StatusOr<Database> Open(const fs::path& path);

  // Runs one statement, which is prepared once and kept.
  absl::Status Run(std::string_view sql, const std::vector<Parameter>& parameters = {},
                   const RowReader& read = nullptr);
  // The first column of the first row; 0 if there is none.
  absl::StatusOr<int64_t> Integer(std::string_view sql);
  // Runs several statements.
  absl::Status RunScript(const std::string& sql);

  bool InTransaction() const;
  const fs::path& path() const { return path_; }

 private:
  struct Closer {
    void operator()(sqlite3* handle) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  Database() = default;
  absl::Status LastError() const;

  fs::path path_;
  std::unique_ptr<sqlite3, Closer> handle_;
  absl::flat_hash_map<std::string, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
};

}  // namespace muster::sqlite
