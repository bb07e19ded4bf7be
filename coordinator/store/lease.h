// Which of the coordinators on one PostgreSQL database leads. The database's clock says when a
// lease has run out; its holder gives it up earlier, by a clock of its own that never jumps.
#pragma once

#include <functional>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "coordinator/store/sql.h"

namespace muster {

// The database's time in milliseconds, as SQL.
inline constexpr std::string_view kNowMillis =
    "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

struct LeaseOptions {
  std::string url;
  // Who asks. A lease of the same seat is taken at once, so its last holder must have ended.
  std::string seat;
  absl::Duration duration;
  // Asked before each renewal, and must not block. A failure gives the lease up. Empty for a
  // holder that does not serve.
  std::function<absl::Status()> check_health;
};

// Connects, refuses a newer schema, and makes the tables of the lease and the registry.
absl::StatusOr<std::unique_ptr<sql::Database>> OpenElection(const LeaseOptions& options);

// The right to lead for one term. Once lost, it stays lost. Thread-safe.
class Lease {
 public:
  // For SQLite, where the folder's lock keeps others out: it never runs out.
  Lease() = default;
  // Null while another holds it. `election` is from OpenElection.
  static absl::StatusOr<std::unique_ptr<Lease>> TryAcquire(sql::Database& election,
                                                           const LeaseOptions& options);
  // Lets the next leader start at once, so all work under the lease must have ended.
  ~Lease();

  // For Store::BeginEpoch.
  int64_t term() const { return term_; }
  // UNAVAILABLE, with the reason, unless it is certain that no other coordinator leads.
  absl::Status Check();
  void GiveUp(const absl::Status& why);

  // The threads that a leader is of no use without.
  enum class Worker { kEngine, kMain };
  // From its first call on, a worker that stops calling costs the lease.
  void NoteProgress(Worker worker);
  // While the store is rewritten, which may take long, the workers wait for that.
  void SetRewriting(bool is_rewriting);

 private:
  void KeepRenewing();
  absl::Status CheckWorkers();
  // Ends the process if the term does not end although its folders work.
  void AwaitEndOfTerm();
  // `asked` is when the database was asked for the time that it has granted.
  void Extend(absl::Duration asked);

  int64_t term_ = 0;
  absl::Duration duration_;
  std::function<absl::Status()> check_health_;
  std::unique_ptr<sql::Database> database_;
  absl::Notification is_over_;
  std::thread thread_;

  absl::Mutex mutex_;
  absl::Duration safe_until_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteDuration();  // In uptime.
  absl::Status loss_ ABSL_GUARDED_BY(mutex_);
  // By Worker, in uptime.
  absl::Duration deadlines_[2] ABSL_GUARDED_BY(mutex_) = {absl::InfiniteDuration(),
                                                          absl::InfiniteDuration()};
  bool is_rewriting_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace muster
