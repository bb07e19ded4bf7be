// Puts the nodes' accounts of a running attempt together: which failure came first, whether it has
// hung and where, and which rank is slow.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "coordinator/core/records.h"

namespace muster {

// Takes the node's cause in place of the attempt's if it explains more. Returns whether anything
// changed.
bool TakeCause(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report);

// Nothing unless the attempt has failed or is failing.
std::optional<v1::RootCause> RootCauseOf(const AttemptRecord& attempt);

// Each node's latest word on its ranks. It is never stored, since nodes repeat it.
class RankWatch {
 public:
  void Take(int node_index, const v1::AttemptReport& report);

  // Set once two ranks have been told the same, and train without each other.
  const std::optional<v1::Finding>& copies() const { return copies_; }

  // In words, if the attempt has hung; else empty.
  std::string Stall(const AttemptRecord& attempt) const;
  bool IsExamined(const AttemptRecord& attempt) const;
  // Names the rank, as far as the examination has told.
  v1::RootCause CauseOfHang(const AttemptRecord& attempt) const;

  // Sets or clears the attempt's straggler. Returns whether that is another rank than before.
  bool UpdateStraggler(AttemptRecord& attempt);

 private:
  struct Signs {
    v1::Liveness liveness = v1::LIVENESS_UNSPECIFIED;
    std::string stall;
    google::protobuf::RepeatedPtrField<v1::RankReport> ranks;
    bool examined = false;
  };

  std::map<int, Signs> nodes_;             // By index.
  std::map<std::string, int> lone_ranks_;  // By RankReport.lone_training.
  std::optional<v1::Finding> copies_;
  bool has_new_times_ = false;
};

}  // namespace muster
