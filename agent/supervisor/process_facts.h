// What /proc shows of a process that a rank has left behind. Standard library only.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace muster::supervisor {

struct ProcessFacts {
  pid_t id = 0;
  std::string name;
  pid_t parent = 0;
  pid_t group = 0;
  bool is_zombie = false;
  bool is_running = false;  // Or waiting for a core or a disk.
  bool is_fork = false;     // It runs its parent's program, as a worker or a subshell does.
  bool has_had_children = false;
  bool ignores_quit = false;  // As all does that a script starts with `&`.
  double cpu_seconds = 0;     // With that of its children that have ended.
  double age_seconds = 0;
};

// A zombie has these too. Nothing if the process has gone.
std::optional<ProcessFacts> ReadFacts(pid_t process);

// Whether it has loaded PyTorch, JAX or TensorFlow.
bool HasFramework(pid_t process);

// Empty unless its standard error is a plain file.
std::string ErrorFileOf(pid_t process);

// For a `sleep`: how long it was asked to, in seconds.
std::optional<double> SleepOf(pid_t process);

// The TCP sockets of this machine, at one moment.
class Sockets {
 public:
  struct Use {
    bool listens = false;
    bool is_connected = false;
    bool has_port = false;  // At either end.
  };

  explicit Sockets(int port) : port_(port) {}

  Use UseBy(pid_t process);

 private:
  void Load();

  int port_;
  bool is_loaded_ = false;
  std::set<ino_t> listening_;
  std::set<ino_t> connected_;
  std::set<ino_t> on_port_;
};

}  // namespace muster::supervisor
