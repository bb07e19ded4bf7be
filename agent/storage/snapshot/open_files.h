#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>

namespace muster {

// By inode: whether the file is useful while it is open. That is so for a stream, and for one that
// is worked on in place, such as a memory map.
using OpenFiles = std::map<uint64_t, bool>;

// The regular files that the processes with this mark have open for writing. Nothing if there is no
// such process.
std::optional<OpenFiles> ListOpenFiles(const std::string& mark);

// Each one's inode, size and time.
using OpenSaves = std::set<std::tuple<uint64_t, uint64_t, int64_t>>;

// Those of them that look like part of a save, wherever they lie.
OpenSaves ListOpenSaves(const std::string& mark);

}  // namespace muster
