// Checks and combines listings of folders. No I/O.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/is_under.h"
#include "common/text/units.h"
#include "muster/v1/files.pb.h"

namespace muster {

inline constexpr int64_t kMaxTreeEntries = 2'000'000;
inline constexpr int64_t kMaxTreeBytes = kGiB;  // Serialized.

// A folder's entries by path.
using Tree = std::map<std::string, v1::FileEntry, std::less<>>;
using TreeLoader = std::function<absl::StatusOr<Tree>(const std::string& digest)>;

// Relative, with no empty, "." or ".." component.
bool IsSafePath(std::string_view path);

// A path as a user wrote it ("./out/") as a safe one ("out") or "."; nothing if it leads outside.
std::optional<std::string> NormalizedPath(std::string_view path);

// Whether a link at `path` to `target` stays inside the tree, whatever other links it passes.
bool IsSafeLink(std::string_view path, std::string_view target);

// Whether adding `path` would replace a file or link, or would lie under one or over any entry.
bool Collides(const Tree& tree, std::string_view path);

// INVALID_ARGUMENT unless unpacking the entries would stay inside the target folder.
absl::StatusOr<Tree> ToTree(const google::protobuf::RepeatedPtrField<v1::FileEntry>& entries);
absl::StatusOr<Tree> ParseTree(std::string_view serialized);
std::string SerializeTree(const Tree& tree);
// Extends a serialized tree by an entry, which must come after all that it has.
void AppendSerialized(const v1::FileEntry& entry, std::string& serialized);

// The same entries, in a folder of this name.
Tree MovedUnder(const std::string& folder, const Tree& tree);

// Adds `part` to `tree`. An entry that collides with a different one goes under `spare_folder`.
void AddKeepingBoth(Tree& tree, const Tree& part, const std::string& spare_folder);

}  // namespace muster
