#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace muster {

// By inode: whether the file is open as a stream, for appending or as a standard output.
using OpenFiles = std::map<uint64_t, bool>;

// The regular files that the processes with this mark have open for writing. Nothing if there is no
// such process.
std::optional<OpenFiles> ListOpenFiles(const std::string& mark);

}  // namespace muster
