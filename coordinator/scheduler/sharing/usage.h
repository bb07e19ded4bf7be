// What each user has had of the cluster lately.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"

namespace muster::scheduler {

// In V100-seconds, so that a faster card costs more. Old use fades by a half-life.
class Usage {
 public:
  void SetHalfLife(absl::Duration half_life, absl::Time now);
  // From `now` on the user holds this many more V100s' worth of cards; fewer if it is negative.
  void Hold(const std::string& user, double speed, absl::Time now);
  // The same for CPU jobs, by CpuWeightOf. They count only in Load, and are not stored.
  void HoldCpus(const std::string& user, double weight, absl::Time now);
  // Adds use that was measured at `then`, such as a stored result of Past.
  void Charge(const std::string& user, double seconds, absl::Time then);

  double Past(std::string_view user, absl::Time now) const;
  // Past use of GPUs and CPUs, plus what is in hand for this many seconds more.
  double Load(std::string_view user, absl::Time now, double seconds_ahead) const;
  // In no order.
  std::vector<std::string> Users() const;

 private:
  struct Entry {
    double past = 0;
    double holding = 0;
    absl::Time as_of;
  };
  using ByUser = absl::flat_hash_map<std::string, Entry>;

  double PastOf(const Entry& entry, absl::Time now) const;
  void Advance(Entry& entry, absl::Time now) const;
  Entry& Advanced(ByUser& by_user, const std::string& user, absl::Time now) const;
  void Hold(ByUser& by_user, const std::string& user, double change, absl::Time now) const;

  absl::Duration half_life_ = absl::Hours(24);
  ByUser gpus_;
  ByUser cpus_;
};

}  // namespace muster::scheduler
