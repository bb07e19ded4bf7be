// Every statement here commits by itself, so a coordinator that is paused holds no lock on `lease`.
#include "coordinator/store/lease.h"

#include <poll.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "common/status/macros.h"
#include "coordinator/store/postgres.h"
#include "coordinator/store/schema.h"

namespace muster {
namespace {

constexpr int kRenewalsPerLease = 8;
constexpr double kSafeShare = 0.9;  // Two clocks may run at different rates.
constexpr int kLeasesUntilStuck = 10;
// A term may begin by migrating a large store.
constexpr absl::Duration kLongestStart = absl::Minutes(30);

// Apart from the store's schema, which only a leader may migrate. The lock is for coordinators that
// start together.
constexpr char kTables[] = R"sql(
  SELECT pg_advisory_xact_lock(7420);
  CREATE TABLE IF NOT EXISTS lease (
    term BIGINT NOT NULL,
    seat BYTEA NOT NULL,
    expires_millis BIGINT NOT NULL,
    duration_millis BIGINT NOT NULL,
    cluster_id BYTEA NOT NULL,
    folder_mark BIGINT NOT NULL);
  INSERT INTO lease SELECT 0, '', 0, 0, gen_random_uuid()::text::bytea, 0
    WHERE NOT EXISTS (SELECT FROM lease);
  CREATE TABLE IF NOT EXISTS coordinators (
    seat BYTEA PRIMARY KEY,
    address BYTEA NOT NULL,
    challenge BYTEA NOT NULL,
    storage_digest BYTEA NOT NULL,
    verdict BIGINT NOT NULL,
    seen_millis BIGINT NOT NULL);
)sql";

// An earlier leader may be paused within a transaction, whose fence would hold up the new epoch.
constexpr std::string_view kEvict = R"sql(
  SELECT count(pg_terminate_backend(pid)) FROM pg_locks
  WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND relation = to_regclass('epoch') AND mode IN ('RowShareLock', 'RowExclusiveLock')
    AND (SELECT term FROM lease) = ?
)sql";

// Unlike the steady clock, it also counts the time that the machine is suspended.
absl::Duration Uptime() {
  timespec time = {};
  ::clock_gettime(CLOCK_BOOTTIME, &time);
  return absl::DurationFromTimespec(time);
}

}  // namespace

absl::StatusOr<std::unique_ptr<sql::Database>> OpenElection(const LeaseOptions& options) {
  ASSIGN_OR_RETURN(std::unique_ptr<sql::Database> database,
                   sql::OpenPostgres(options.url, options.duration));
  RETURN_IF_ERROR(CheckSchema(*database).status());
  RETURN_IF_ERROR(database->RunScript(kTables));
  return database;
}

absl::StatusOr<std::unique_ptr<Lease>> Lease::TryAcquire(sql::Database& election,
                                                         const LeaseOptions& options) {
  const absl::Duration asked = Uptime();
  const int64_t millis = absl::ToInt64Milliseconds(options.duration);
  const std::string take = absl::StrCat(
      "UPDATE lease SET term = term + 1, seat = ?, duration_millis = ?, expires_millis = ? + ",
      kNowMillis, " WHERE seat = ? OR expires_millis < ", kNowMillis, " RETURNING term");
  ASSIGN_OR_RETURN(const int64_t term,
                   election.Integer(take, {options.seat, millis, millis, options.seat}));
  if (term == 0) {
    // Or a dead leader would keep its lease for as long as the database's clock was set back.
    RETURN_IF_ERROR(election.Run(
        absl::StrCat("UPDATE lease SET expires_millis = duration_millis + ", kNowMillis,
                     " WHERE expires_millis > duration_millis + ", kNowMillis)));
    return nullptr;
  }
  auto lease = std::make_unique<Lease>();
  lease->term_ = term;
  lease->duration_ = options.duration;
  lease->check_health_ = options.check_health;
  if (options.check_health) {
    const absl::MutexLock lock(lease->mutex_);
    lease->deadlines_[static_cast<int>(Worker::kMain)] = asked + kLongestStart;
  }
  lease->Extend(asked);
  ASSIGN_OR_RETURN(lease->database_, sql::OpenPostgres(options.url, options.duration));
  RETURN_IF_ERROR(lease->database_->Run(kEvict, {term}));
  lease->thread_ = std::thread(&Lease::KeepRenewing, lease.get());
  return lease;
}

Lease::~Lease() {
  is_over_.Notify();
  if (thread_.joinable()) thread_.join();
  if (database_ == nullptr) return;
  database_->Run("UPDATE lease SET expires_millis = 0 WHERE term = ?", {term_}).IgnoreError();
}

absl::Status Lease::Check() {
  const absl::MutexLock lock(mutex_);
  if (loss_.ok() && Uptime() >= safe_until_) {
    loss_ = absl::UnavailableError("this coordinator could not renew its lease in time");
  }
  return loss_;
}

void Lease::GiveUp(const absl::Status& why) {
  const absl::MutexLock lock(mutex_);
  loss_.Update(absl::UnavailableError(why.message()));
}

void Lease::NoteProgress(Worker worker) {
  const absl::MutexLock lock(mutex_);
  deadlines_[static_cast<int>(worker)] = Uptime() + kLeasesUntilStuck * duration_;
}

void Lease::SetRewriting(bool is_rewriting) {
  const absl::MutexLock lock(mutex_);
  is_rewriting_ = is_rewriting;
  for (absl::Duration& deadline : deadlines_) {
    deadline = std::max(deadline, Uptime() + kLeasesUntilStuck * duration_);
  }
}

absl::Status Lease::CheckWorkers() {
  const absl::MutexLock lock(mutex_);
  for (const Worker worker : {Worker::kEngine, Worker::kMain}) {
    if (is_rewriting_ || Uptime() < deadlines_[static_cast<int>(worker)]) continue;
    return absl::UnavailableError(absl::StrCat(
        "this coordinator's ", worker == Worker::kEngine ? "engine" : "main thread", " was stuck"));
  }
  return absl::OkStatus();
}

void Lease::Extend(absl::Duration asked) {
  const absl::MutexLock lock(mutex_);
  safe_until_ = asked + kSafeShare * duration_;
}

void Lease::KeepRenewing() {
  const std::string renew = absl::StrCat("UPDATE lease SET expires_millis = ? + ", kNowMillis,
                                         " WHERE term = ? RETURNING term");
  while (!is_over_.WaitForNotificationWithTimeout(duration_ / kRenewalsPerLease) && Check().ok()) {
    absl::Status health = check_health_ ? check_health_() : absl::OkStatus();
    health.Update(CheckWorkers());
    if (!health.ok()) {
      GiveUp(health);
      break;
    }
    const absl::Duration asked = Uptime();
    const absl::StatusOr<int64_t> held =
        database_->Integer(renew, {absl::ToInt64Milliseconds(duration_), term_});
    if (held.ok()) *held == term_ ? Extend(asked) : GiveUp(sql::Deposed());
  }
  AwaitEndOfTerm();
}

// A new process is no better off while a folder hangs. Otherwise it is the only cure.
void Lease::AwaitEndOfTerm() {
  // Counted and not measured, since the whole process may have been paused.
  for (int waits = 0; !is_over_.WaitForNotificationWithTimeout(duration_);) {
    const bool is_excused = (check_health_ && !check_health_().ok()) || CheckWorkers().ok();
    waits = is_excused ? 0 : waits + 1;
    if (waits < kLeasesUntilStuck) continue;
    // The log may be what is stuck.
    constexpr std::string_view kLastWords = "error: this coordinator is stuck; start it again\n";
    if (pollfd log = {STDERR_FILENO, POLLOUT}; ::poll(&log, 1, 0) == 1) {
      std::ignore = ::write(STDERR_FILENO, kLastWords.data(), kLastWords.size());
    }
    std::_Exit(1);
  }
}

}  // namespace muster
