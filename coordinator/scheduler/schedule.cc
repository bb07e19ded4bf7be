#include "coordinator/scheduler/schedule.h"

#include <queue>

namespace muster::scheduler {

void Queue::Remove(const Shape& shape, const Ticket& ticket) {
  const auto line = lines_.find(shape);
  if (line == lines_.end()) return;
  line->second.erase(ticket);
  if (line->second.empty()) lines_.erase(line);
}

std::vector<Start> Schedule(const Fleet& fleet, const Queue& queue) {
  struct Head {
    const Shape* shape;
    Queue::Line::const_iterator ticket;
    Queue::Line::const_iterator end;

    bool operator<(const Head& other) const { return *other.ticket < *ticket; }
  };
  std::priority_queue<Head> heads;
  for (const auto& [shape, line] : queue.lines()) heads.push({&shape, line.begin(), line.end()});

  FleetView view = FleetView::AsItIs(fleet);
  std::vector<Start> starts;
  while (!heads.empty()) {
    Head head = heads.top();
    heads.pop();
    // If this job does not fit, the rest of its line does not either.
    std::optional<Placement> placement = FindPlacement(view, *head.shape);
    if (!placement) continue;
    view.Take(*head.shape, *placement);
    starts.push_back({head.ticket->job_id, *std::move(placement)});
    if (++head.ticket != head.end) heads.push(head);
  }
  return starts;
}

}  // namespace muster::scheduler
