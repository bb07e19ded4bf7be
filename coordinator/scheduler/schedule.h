// Decides which waiting jobs start.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/container/btree_set.h"
#include "coordinator/scheduler/search.h"

namespace muster::scheduler {

struct Ticket {
  int priority = 0;
  int64_t sequence = 0;  // Unique; rises with submission.
  std::string job_id;

  // Whether this one goes first.
  bool operator<(const Ticket& other) const {
    return priority != other.priority ? priority > other.priority : sequence < other.sequence;
  }
};

// The waiting jobs, by shape.
class Queue {
 public:
  using Line = absl::btree_set<Ticket>;

  void Add(const Shape& shape, Ticket ticket) { lines_[shape].insert(std::move(ticket)); }
  void Remove(const Shape& shape, const Ticket& ticket);

  // No line is empty.
  const std::map<Shape, Line>& lines() const { return lines_; }

 private:
  std::map<Shape, Line> lines_;
};

struct Start {
  std::string job_id;
  Placement placement;

  bool operator==(const Start&) const = default;
};

// No I/O, clock or locks: equal inputs give equal results. Jobs are tried in ticket order, and one
// that does not fit holds up none of another shape.
[[nodiscard]] std::vector<Start> Schedule(const Fleet& fleet, const Queue& queue);

}  // namespace muster::scheduler
