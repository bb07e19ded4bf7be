// The entries of Workdir.left_out, which a client writes and the coordinator reads.
//
// A key is the path of a file or folder, or a pattern for many files of one folder: "data/*.csv",
// or "data/*" for names without an extension. Beside a folder, "FOLDER/*.py" says that it holds
// Python code. A value is the path of an ignore file, or a reason in words.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/files/workdir/workdir_scan.h"

namespace muster {

inline constexpr size_t kMaxLeftOutEntries = 256;
inline constexpr size_t kMaxLeftOutBytes = 8 * kKiB;  // Of all keys and values.

inline constexpr std::string_view kHoldsToken = "it holds a cluster's token";
inline constexpr std::string_view kIsPrivateKey = "a private key";
inline constexpr std::string_view kIsCredentials = "credentials";
inline constexpr std::string_view kIsClusterState = "a cluster's state";
inline constexpr std::string_view kIsEnvironment = "a Python environment";
inline constexpr std::string_view kIsHistory = "a repository's history";
inline constexpr std::string_view kIsFetched = "fetched output";
inline constexpr std::string_view kIsCache = "a cache";
// Ignore files that may lie anywhere, so their paths would tell a reader little.
inline constexpr std::string_view kRepositoryExcludes = ".git/info/exclude";
inline constexpr std::string_view kGlobalExcludes = "git's global excludes file";

// The line of a .musterignore file at the workdir's top that brings `path` back.
std::string LineThatBringsBack(std::string_view path);

bool IsLeftOutEntry(std::string_view path, std::string_view rule);

// The pattern that stands for `path` and its like: "data/*.csv" for "data/a.csv".
std::string PatternFor(std::string_view path);

// What stays behind in `folder`, within the limits above. Paths near the top come first.
std::map<std::string, std::string> SummarizeLeftOut(const fs::path& folder,
                                                    const WorkdirScan& scan);

}  // namespace muster
