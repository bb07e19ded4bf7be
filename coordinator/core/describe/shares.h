// Presents the queues, the users' standing and the pools as the API does.
#pragma once

#include "coordinator/core/cluster.h"
#include "muster/v1/sharing.pb.h"

namespace muster {

v1::ListQueuesResponse DescribeShares(const Cluster& cluster);

}  // namespace muster
