// Queues and GPU time, as tables for people and as CSV.
#pragma once

#include <string>
#include <vector>

#include "muster/v1/sharing.pb.h"

namespace muster::cli {

// What GPU time can be told apart by.
inline const std::vector<std::string> kUsageKeys = {"user", "queue", "model", "precision"};

std::string FormatQueues(const v1::ListQueuesResponse& shares);
// One table, whose first column says whether a row is of a queue, a model, a user or a pool.
std::string QueuesAsCsv(const v1::ListQueuesResponse& shares);

// `keys` are from kUsageKeys, in the order of their columns.
std::string FormatUsage(const v1::GetUsageResponse& usage, const std::vector<std::string>& keys);
std::string UsageAsCsv(const v1::GetUsageResponse& usage, const std::vector<std::string>& keys);

}  // namespace muster::cli
