// Which of this machine's GPUs a private run takes.
#pragma once

#include "muster/v1/job.pb.h"
#include "muster/v1/nodes.pb.h"

namespace muster::cli {

// For a job that asks for neither GPUs nor CPU ranks: every card of the best precision that can be
// used now, or else the CPU.
void ChooseDefaultGpus(const v1::Node& node, v1::JobSpec& spec);

// Whether so many cards are out of service that the job would wait for ever.
bool LacksWorkingGpus(const v1::Node& node, const v1::JobSpec& spec);

}  // namespace muster::cli
