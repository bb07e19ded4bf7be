#pragma once

namespace muster {

// The release that this program belongs to: "0.2.0".
const char* Version();

}  // namespace muster
