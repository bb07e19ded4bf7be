// The coordinator's flags, variables and config file.
#pragma once

#include <optional>

#include "coordinator/engine/server.h"

namespace muster {

// As other machines are told it: absolute, and without a final slash.
fs::path ReadFolder(const config::Field& field);
void ReadBlobFolder(const config::Field& field, StorageOptions& storage);
void ReadBlobStore(const config::Field& field, StorageOptions& storage);
std::string ReadStoreUrl(const config::Field& field);

// Returns an exit code if the coordinator should not start, having printed what there is to say.
// `argv` must outlive the options, whose `config` reads it again.
std::optional<int> ReadSettings(int argc, char** argv, ServerOptions& options, bool& has_lifeline);

}  // namespace muster
