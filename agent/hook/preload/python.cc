// Loads the hook into a Python that has not found it, as after `export PYTHONPATH=.` or with -I.
#include <cstdio>
#include <initializer_list>

#include "agent/hook/preload/environment.h"
#include "agent/hook/preload/standby.h"

// Null in every program but Python 3.8 and later. Both are made for programs that embed it.
extern "C" {
// NOLINTBEGIN(readability-identifier-naming)
[[gnu::weak]] int PySys_AddAuditHook(int (*hook)(const char*, void*, void*), void* data);
[[gnu::weak]] int PyRun_SimpleStringFlags(const char* source, void* flags);
// NOLINTEND(readability-identifier-naming)
}

namespace muster::preload {
namespace {

// One expression, which leaves no name behind in the script's module.
constexpr char kLoadHook[] = R"py(
(lambda sys, os: "MusterFinder" in [type(finder).__name__ for finder in sys.meta_path] or exec(
    "with open(__file__, 'rb') as file: source = file.read()\n"
    "exec(compile(source, __file__, 'exec'))",
    {"__name__": "_muster_start", "__file__": os.environ["MUSTER_HOOK"] + "/sitecustomize.py"},
))(__import__("sys"), __import__("os"))
)py";

// Returns at once in a rank. In a standby interpreter, it returns in each rank that is forked.
constexpr char kStartStandby[] = R"py(
(lambda sys, os: sys.path.insert(0, os.environ["MUSTER_HOOK"]) or (
    lambda package: (sys.path.pop(0), package.start(%d))
)(__import__("_muster_standby")))(__import__("sys"), __import__("os"))
)py";

bool IsSupervisorsChild() {
  char parent[16];
  std::snprintf(parent, sizeof parent, "%d", ::getppid());
  const char* supervisor = ValueOf("MUSTER_SUPERVISOR", "");
  return supervisor != nullptr && std::strcmp(supervisor, parent) == 0;
}

bool StartStandby() {
  char source[sizeof kStartStandby + 16];
  std::snprintf(source, sizeof source, kStartStandby, muster_memory_file("muster-imports"));
  return PyRun_SimpleStringFlags(source, nullptr) == 0;
}

// Python raises such an event once it is ready, just before it runs the script, module or command.
int OnAuditEvent(const char* event, void* arguments, void* /*data*/) {
  if (import_watch.see_file != nullptr) {
    for (const char* of_files : {"open", "os.mkdir", "os.remove", "os.rename"}) {
      if (std::strcmp(event, of_files) == 0) import_watch.see_file(event, arguments);
    }
  }
  static bool is_loaded = false;
  constexpr char kRun[] = "cpython.run_";
  if (is_loaded || std::strncmp(event, kRun, sizeof kRun - 1) != 0) return 0;
  is_loaded = true;
  const bool is_standby = ValueOf("MUSTER_IS_STANDBY", "") != nullptr;
  PyRun_SimpleStringFlags(kLoadHook, nullptr);
  const bool has_started = IsSupervisorsChild() && StartStandby();
  // A standby must never go on to the script by itself.
  if (!has_started && is_standby) ::_exit(1);
  return 0;
}

[[gnu::constructor]] void AwaitPython() {
  if (PySys_AddAuditHook != nullptr && PyRun_SimpleStringFlags != nullptr &&
      ValueOf("MUSTER_HOOK", "") != nullptr) {
    PySys_AddAuditHook(OnAuditEvent, nullptr);
  }
}

}  // namespace
}  // namespace muster::preload
