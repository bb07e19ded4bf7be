#pragma once

#include "coordinator/core/records.h"

namespace muster {

// Fills in the view's timeline from the record's times.
void AddTimeline(const JobRecord& job, v1::Job& view);

}  // namespace muster
