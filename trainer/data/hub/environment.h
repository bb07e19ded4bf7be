// The variables that huggingface_hub reads.
#pragma once

#include <filesystem>
#include <string>

namespace muster {

struct HubEnvironment {
  static HubEnvironment Read();  // Throws InputError.

  std::string endpoint;  // Without a slash at the end.
  std::filesystem::path cache;
  std::string token;
  std::string token_origin;  // The variable or the file that gave it.
  bool offline = false;
  std::string ca_file;
  std::string ca_folder;
  long stall_seconds = 30;
};

}  // namespace muster
