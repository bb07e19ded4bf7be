// What another machine's tools printed about its hardware.
#include <set>

#include "agent/hardware/discovery/capture.h"
#include "tests/fuzz/fuzz.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  const absl::StatusOr<v1::Node> node = ReadCapture(AsFile(input));
  if (!node.ok()) {
    return Expect(absl::IsInvalidArgument(node.status()) || absl::IsNotFound(node.status()));
  }
  Expect(v1::Node().ParseFromString(node->SerializeAsString()));  // Its texts are UTF-8.
  std::set<std::string> ids;
  for (const v1::Device& device : node->devices()) {
    Expect(ids.insert(device.id()).second && device.memory_bytes() >= 0);
  }
}

}  // namespace muster::fuzz
