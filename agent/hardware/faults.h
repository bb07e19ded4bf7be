// Which GPU errors take a card out of service, and for how long.
#pragma once

#include <map>
#include <set>
#include <string>

#include "muster/store/v1/agent_state.pb.h"

namespace muster {

// An Xid is told once, so its fault is remembered until an undrain or a reboot. Does no I/O.
class FaultTracker {
 public:
  // A record from another boot starts without faults.
  FaultTracker(store::v1::FaultRecord record, const std::string& boot_id);

  // `job` is the one on the card; empty if there is none. Returns whether the card is to blame.
  bool NoteXid(const std::string& device_id, int code, const std::string& job);
  // A mark that has changed clears the card's Xid, and forgives the ECC errors that it has so far.
  // Returns whether it has.
  bool NoteUndrainMark(const v1::Device& surveyed, int64_t mark);
  // Brings the device's `fault` in line with what is remembered and forgiven.
  void Apply(v1::Device& surveyed) const;

  const store::v1::FaultRecord& record() const { return record_; }

 private:
  store::v1::FaultRecord record_;
  std::map<std::string, std::string> timed_out_under_;  // The last job with Xid 109, by device.
};

}  // namespace muster
