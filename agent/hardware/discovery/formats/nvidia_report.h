// What nvidia-smi says, whichever format it said it in.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/v1/nodes.pb.h"

namespace muster::discovery {

inline constexpr std::string_view kNvidiaCaptureFix =
    "on that machine, run `nvidia-smi -q -x > gpus.xml`";

// How nvidia-smi starts a line about a card that does not answer, in the middle of any format.
inline constexpr std::string_view kUnreachableCard = "Unable to determine the device handle";

// A card's values, under the names of --query-gpu's fields.
class NvidiaFields {
 public:
  void Set(std::string_view name, std::string_view value);
  // Empty where nvidia-smi has no value and prints "N/A", "[Not Supported]" or the like.
  std::string Get(std::string_view name) const;
  // Whether any value holds these words, in any letter case.
  bool Mentions(std::string_view words) const;

 private:
  std::map<std::string, std::string> values_;
};

struct NvidiaCard {
  std::string origin;  // For messages: "line 3".
  NvidiaFields fields;
  // Its MIG slices, each with uuid, name, memory.total and memory.used at most.
  std::vector<NvidiaFields> slices;
  bool shows_slices = false;  // The format would list them if there were any.
};

// `text` is the whole capture, in which nvidia-smi also names the cards that it could not reach.
absl::StatusOr<v1::Node> DescribeNvidiaCards(const std::vector<NvidiaCard>& cards,
                                             std::string_view text);

// Reads "15360 MiB" and "15,360"; without a unit it is MiB.
std::optional<int64_t> ParseNvidiaMemory(std::string_view text);

}  // namespace muster::discovery
