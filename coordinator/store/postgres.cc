// Statements go down a pipeline, and are waited for only when an answer is needed, so a grouped
// commit takes one round trip.
#include "coordinator/store/postgres.h"

#include <endian.h>
#include <libpq-fe.h>
#include <poll.h>

#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "coordinator/blobs/disk_space.h"

namespace muster::sql {
namespace {

constexpr Oid kBytesType = 17;
constexpr Oid kIntegerType = 20;
constexpr size_t kMaxUrlBytes = 4096;
constexpr int kMaxUnansweredStatements = 1000;
constexpr absl::Duration kScriptPatience = absl::Minutes(5);

// Whatever the server's defaults: an acknowledged commit is on its disk, and no lock is waited
// for long.
constexpr char kSessionSettings[] =
    "SET lock_timeout = '2s'; SET default_transaction_isolation = 'read committed'; "
    "SET idle_session_timeout = 0; "
    "SELECT set_config('synchronous_commit', 'on', false) "
    "WHERE current_setting('synchronous_commit') = 'off'";

// Divides by zero unless the epoch is the caller's, and keeps it so until the transaction ends.
constexpr std::string_view kFence =
    "SELECT 1 / count(*) FROM (SELECT 1 FROM epoch WHERE value = ? FOR SHARE) AS held";

struct Free {
  void operator()(PGconn* connection) const { PQfinish(connection); }
  void operator()(PGresult* result) const { PQclear(result); }
  void operator()(PQconninfoOption* options) const { PQconninfoFree(options); }
};
template <typename T>
using Owned = std::unique_ptr<T, Free>;

class PostgresRow final : public Row {
 public:
  PostgresRow(const PGresult* result, int row) : result_(result), row_(row) {}

  int size() const override { return PQnfields(result_); }
  std::string_view Name(int column) const override { return PQfname(result_, column); }
  Value At(int column) const override {
    if (PQgetisnull(result_, row_, column) != 0) return {};
    const char* data = PQgetvalue(result_, row_, column);
    if (PQftype(result_, column) != kIntegerType) {
      return std::string_view(data, PQgetlength(result_, row_, column));
    }
    uint64_t number = 0;
    std::memcpy(&number, data, sizeof number);
    return static_cast<int64_t>(be64toh(number));
  }

 private:
  const PGresult* result_;
  int row_;
};

std::string OneLine(std::string_view message) {
  return Printable(
      absl::StrJoin(absl::StrSplit(message, absl::ByAnyChar(" \t\n"), absl::SkipEmpty()), " "));
}

// Without the user, the password or any other setting.
std::string NameOf(const std::string& url) {
  std::map<std::string, std::string> parts;
  const Owned<PQconninfoOption> options(PQconninfoParse(url.c_str(), nullptr));
  for (const PQconninfoOption* it = options.get(); it != nullptr && it->keyword != nullptr; ++it) {
    if (it->val != nullptr) parts[it->keyword] = it->val;
  }
  return Printable(absl::StrCat("postgres://", parts["host"], parts["port"].empty() ? "" : ":",
                                parts["port"], "/", parts["dbname"]));
}

std::string WithNumberedParameters(std::string_view sql) {
  std::string numbered;
  int count = 0;
  for (const char c : sql) numbered += c == '?' ? absl::StrCat("$", ++count) : std::string(1, c);
  return numbered;
}

class Postgres final : public Database {
 public:
  Postgres(std::string url, absl::Duration patience)
      : url_(std::move(url)), name_(NameOf(url_)), patience_(patience) {}

  absl::Status Connect() {
    if (connection_ != nullptr) return absl::OkStatus();
    // The URL comes last, so that it can change the others.
    const char* const keys[] = {"connect_timeout", "target_session_attrs", "application_name",
                                "dbname", nullptr};
    const char* const values[] = {"3", "read-write", "muster-coordinator", url_.c_str(), nullptr};
    connection_.reset(PQconnectdbParams(keys, values, /*expand_dbname=*/1));
    if (PQstatus(connection_.get()) != CONNECTION_OK) return Fail(Unreachable());
    PQsetNoticeProcessor(connection_.get(), [](void*, const char*) {}, nullptr);
    PQsetnonblocking(connection_.get(), 1);
    return Execute(kSessionSettings, patience_);
  }

  const std::string& name() const override { return name_; }

  absl::Status Run(std::string_view sql, const Values& parameters = {},
                   const RowReader& read = nullptr) override {
    RETURN_IF_ERROR(Send(sql, parameters));
    ASSIGN_OR_RETURN(const Owned<PGresult> result, Exchange());
    for (int row = 0; read && row < PQntuples(result.get()); ++row) {
      if (!read(PostgresRow(result.get(), row))) break;
    }
    return absl::OkStatus();
  }

  // One message, so a client that is paused cannot leave it half done.
  absl::Status RunScript(const std::string& sql) override {
    RETURN_IF_ERROR(Connect());
    return Execute(sql, kScriptPatience);
  }

  void Change(std::string_view sql, const Values& parameters = {}) override {
    if (!std::exchange(in_transaction_, true)) {
      Send("BEGIN").IgnoreError();
      if (required_epoch() != 0) Send(kFence, {required_epoch()}).IgnoreError();
    }
    if (Send(sql, parameters).ok() && unanswered_ > kMaxUnansweredStatements) {
      Exchange().IgnoreError();
    }
  }

  absl::Status Commit() override {
    if (!in_transaction_) return absl::OkStatus();
    absl::Status status = Run("COMMIT");
    in_transaction_ = false;
    failure_ = absl::OkStatus();
    return status;
  }

  void Rollback() override {
    if (std::exchange(in_transaction_, false)) Disconnect();
    failure_ = absl::OkStatus();
  }

  absl::Status BeginSnapshot() override {
    in_transaction_ = true;
    RETURN_IF_ERROR(Run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"));
    return Run("SET LOCAL idle_in_transaction_session_timeout = 0");  // The reader may be slow.
  }

  absl::Status Scan(std::string_view table, const RowReader& read) override {
    RETURN_IF_ERROR(Run(absl::StrCat("DECLARE all_", table, " CURSOR FOR SELECT * FROM ", table)));
    for (bool goes_on = true; std::exchange(goes_on, false);) {
      RETURN_IF_ERROR(Run(absl::StrCat("FETCH 100 FROM all_", table), {},
                          [&](const Row& row) { return goes_on = read(row); }));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::set<std::string>> BlobColumns(std::string_view /*table*/) override {
    return std::set<std::string>();
  }

  absl::StatusOr<int64_t> SchemaVersion() override {
    ASSIGN_OR_RETURN(const int64_t tables, Integer("SELECT count(to_regclass('muster_schema'))"));
    return tables == 0 ? 0 : Integer("SELECT version FROM muster_schema");
  }

  // Text is kept as bytes, as SQLite keeps it: a NUL is no error, and no locale changes an order.
  absl::Status Migrate(std::string_view script, int64_t version) override {
    return RunScript(
        absl::StrCat(absl::StrReplaceAll(script, {{" INTEGER", " BIGINT"},
                                                  {" TEXT", " BYTEA"},
                                                  {" BLOB", " BYTEA"},
                                                  {" WITHOUT ROWID", ""}}),
                     "CREATE TABLE IF NOT EXISTS muster_schema (version BIGINT NOT NULL);"
                     "DELETE FROM muster_schema; INSERT INTO muster_schema VALUES (",
                     version, ")"));
  }

  absl::Status PrepareToWrite() override { return absl::OkStatus(); }

  absl::StatusOr<absl::Time> Now() override {
    ASSIGN_OR_RETURN(const int64_t micros,
                     Integer("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint"));
    return absl::FromUnixMicros(micros);
  }

 private:
  // Queues a statement, which is prepared once for each connection.
  absl::Status Send(std::string_view sql, const Values& parameters = {}) {
    RETURN_IF_ERROR(failure_);
    RETURN_IF_ERROR(Connect());
    const int count = static_cast<int>(parameters.size());
    std::vector<Oid> types(count);  // 0 leaves the type of a NULL to the server.
    std::vector<uint64_t> numbers(count);
    std::vector<const char*> data(count);
    std::vector<int> sizes(count);
    const std::vector<int> binary(count, 1);
    for (int i = 0; i < count; ++i) {
      std::string_view bytes;
      if (std::holds_alternative<std::monostate>(parameters[i])) continue;
      types[i] = kBytesType;
      if (const auto* number = std::get_if<int64_t>(&parameters[i])) {
        types[i] = kIntegerType;
        numbers[i] = htobe64(*number);
        bytes = {reinterpret_cast<const char*>(&numbers[i]), sizeof numbers[i]};
      } else if (const auto* blob = std::get_if<Blob>(&parameters[i])) {
        bytes = blob->bytes;
      } else {
        bytes = std::get<std::string_view>(parameters[i]);
      }
      data[i] = bytes.empty() ? "" : bytes.data();
      sizes[i] = static_cast<int>(bytes.size());
    }
    PGconn* connection = connection_.get();
    const auto [entry, is_new] = statements_.try_emplace(sql, absl::StrCat(statements_.size()));
    const char* statement = entry->second.c_str();
    const bool is_queued =
        PQenterPipelineMode(connection) == 1 &&
        (!is_new || PQsendPrepare(connection, statement, WithNumberedParameters(sql).c_str(), count,
                                  types.data()) == 1) &&
        PQsendQueryPrepared(connection, statement, count, data.data(), sizes.data(), binary.data(),
                            /*resultFormat=*/1) == 1;
    ++unanswered_;
    return is_queued ? absl::OkStatus() : Fail(Unreachable());
  }

  // Waits for all that was sent, and returns the last statement's result.
  absl::StatusOr<Owned<PGresult>> Exchange() {
    unanswered_ = 0;
    if (PQpipelineSync(connection_.get()) != 1) return Fail(Unreachable());
    for (Owned<PGresult> last;;) {
      ASSIGN_OR_RETURN(Owned<PGresult> result, NextResult(patience_));
      if (result == nullptr) continue;  // Between two statements.
      if (PQresultStatus(result.get()) == PGRES_PIPELINE_SYNC) return last;
      last = std::move(result);
    }
  }

  absl::Status Execute(const std::string& script, absl::Duration patience) {
    if (PQexitPipelineMode(connection_.get()) != 1 ||
        PQsendQuery(connection_.get(), script.c_str()) != 1) {
      return Fail(Unreachable());
    }
    for (;;) {
      ASSIGN_OR_RETURN(const Owned<PGresult> result, NextResult(patience));
      if (result == nullptr) return absl::OkStatus();
    }
  }

  absl::StatusOr<Owned<PGresult>> NextResult(absl::Duration patience) {
    PGconn* connection = connection_.get();
    while (PQisBusy(connection) == 1) {
      const int unsent = PQflush(connection);
      if (unsent < 0) return Fail(Unreachable());
      if (PQisBusy(connection) == 0) break;  // Flushing reads too.
      pollfd socket = {PQsocket(connection), POLLIN};
      if (unsent > 0) socket.events |= POLLOUT;
      if (::poll(&socket, 1, static_cast<int>(absl::ToInt64Milliseconds(patience))) == 0) {
        return Fail(absl::UnavailableError(absl::StrCat(
            "the store ", name_, " has been silent for ", absl::FormatDuration(patience))));
      }
      if (PQconsumeInput(connection) != 1) return Fail(Unreachable());
    }
    if (PQstatus(connection) != CONNECTION_OK) return Fail(Unreachable());
    Owned<PGresult> result(PQgetResult(connection));
    if (result != nullptr && PQresultStatus(result.get()) == PGRES_FATAL_ERROR) {
      return Fail(ErrorIn(result.get()));
    }
    return result;
  }

  absl::Status Unreachable() const {
    return absl::UnavailableError(absl::StrCat("cannot reach the store ", name_, ": ",
                                               OneLine(PQerrorMessage(connection_.get()))));
  }

  absl::Status ErrorIn(const PGresult* result) const {
    const char* state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char* cause = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (state == nullptr || cause == nullptr) return Unreachable();
    const std::string_view code = state;
    if (code == "22012") return Deposed();
    if (code == "53100") return DiskFull(absl::StrCat("the store ", name_, " cannot grow"));
    // A broken connection, a server that is stopping or has become a replica, a deadlock, a lock.
    const bool passes = code.starts_with("08") || code.starts_with("57") || code == "25006" ||
                        code.starts_with("40") || code == "55P03";
    return {passes ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
            absl::StrCat("cannot use the store ", name_, ": ", OneLine(cause))};
  }

  // Hanging up ends the transaction, and leaves no doubt about the pipeline's state.
  absl::Status Fail(absl::Status status) {
    Disconnect();
    if (in_transaction_) failure_ = status;
    return status;
  }

  void Disconnect() {
    connection_.reset();
    statements_.clear();
    unanswered_ = 0;
  }

  const std::string url_;
  const std::string name_;
  const absl::Duration patience_;
  Owned<PGconn> connection_;
  absl::flat_hash_map<std::string, std::string> statements_;  // Their names.
  int unanswered_ = 0;
  bool in_transaction_ = false;
  absl::Status failure_;  // Of the open transaction.
};

}  // namespace

bool IsPostgresUrl(std::string_view location) {
  return location.starts_with("postgres://") || location.starts_with("postgresql://");
}

std::string ProblemWithPostgresUrl(const std::string& url) {
  if (IsPostgresUrl(url) && url.size() <= kMaxUrlBytes) {
    // libpq would take a part of such a password for the host, and name it in its errors.
    const size_t host_end = url.find_first_of("@/", url.find("//") + 2);
    const bool has_stray_at =
        host_end != std::string::npos && url.find('@', host_end + 1) != std::string::npos;
    if (!has_stray_at && Owned<PQconninfoOption>(PQconninfoParse(url.c_str(), nullptr))) return "";
  }
  return "must be a URL of up to 4096 bytes, such as postgres://USER:PASSWORD@HOST:PORT/DATABASE, "
         "with any @, / or % in its parts written as %40, %2F or %25";
}

bool MayComeUp(const std::string& url, const absl::Status& failure) {
  // A server that is full, or a replica that is yet to be promoted, answers a ping.
  for (const char* sign : {"read-only", "hot standby", "too many", "slots are reserved"}) {
    if (absl::StrContains(failure.message(), sign)) return true;
  }
  const char* const keys[] = {"connect_timeout", "dbname", nullptr};
  const char* const values[] = {"3", url.c_str(), nullptr};
  const PGPing answer = PQpingParams(keys, values, /*expand_dbname=*/1);
  return answer == PQPING_REJECT || answer == PQPING_NO_RESPONSE;
}

absl::StatusOr<std::unique_ptr<Database>> OpenPostgres(const std::string& url,
                                                       absl::Duration patience) {
  if (const std::string problem = ProblemWithPostgresUrl(url); !problem.empty()) {
    return absl::InvalidArgumentError("the store " + problem);
  }
  auto database = std::make_unique<Postgres>(url, patience);
  RETURN_IF_ERROR(database->Connect());
  return database;
}

}  // namespace muster::sql
