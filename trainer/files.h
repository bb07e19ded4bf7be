// Files that are whole or absent after a crash. Failures throw std::system_error.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace muster {

std::string ReadFile(const std::string& path);

// Replaces `path` atomically and durably with the parts, one after the other.
void WriteFile(const std::string& path, std::span<const std::string_view> parts);
void WriteFile(const std::string& path, std::string_view contents);

// One write(2) in append mode, so that a reader never sees two writers' lines mixed.
void AppendToFile(const std::string& path, std::string_view contents);

// Creates the folder and its parents if need be, and checks that it can be written to.
void PrepareFolder(const std::string& path);

// Makes the folder's list of entries durable.
void SyncFolder(const std::string& path);

}  // namespace muster
