// The command line, parsed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "muster/v1/job_service.pb.h"

namespace muster::cli {

// What `run`, `submit` and `plan` are told about a job.
struct JobArguments {
  std::string file;
  std::vector<std::string> command;  // The words after `--`, of any command.
  std::vector<v1::Override> overrides;
  std::string workdir;
  bool wait_for_hardware = false;
  std::string request_id;
};

struct UpArguments {
  std::string folder;
  std::vector<std::string> inventories;
  std::optional<int> agents;
  std::string listen;
};

// Each command reads only its own.
struct Arguments {
  std::string config;
  bool json = false;
  bool csv = false;

  std::string job;  // An id or a name.
  JobArguments new_job;
  UpArguments up;

  // jobs and nodes
  std::string sweep;
  std::string queue;
  std::vector<std::string> states;
  std::string name;  // Also a secret's, or a shell's.
  std::vector<std::pair<std::string, std::string>> selectors;
  std::optional<int> limit;
  // logs and exec
  bool follow = false;
  std::optional<int> rank;
  // metrics
  std::vector<std::string> metrics;
  // resubmit and run
  bool resume = false;
  // wait
  std::string timeout;
  // rm
  std::vector<std::string> jobs;
  // stop
  bool no_save = false;
  bool no_wait = false;
  // fetch and history
  std::string to;
  int attempt = 0;
  bool all_files = false;
  bool force = false;
  // usage and history
  std::vector<std::string> by;
  std::optional<absl::Time> since;
  std::optional<absl::Time> until;
  // drain and undrain
  std::string node;
  std::string gpu;
  // top
  bool once = false;
  // doctor
  std::string from;
  bool no_probe = false;
  // user, audit and jobs
  std::string user;
  std::string role;
  std::string account;
  std::string expires;
  bool replace = false;
  bool is_node = false;
  std::vector<std::string> users;
  bool all_users = false;
  // backup and restore
  std::string backup;
  bool overwrite = false;
  bool without_secret_key = false;
  std::map<std::string, std::string> restore_into;  // By flag.
};

}  // namespace muster::cli
