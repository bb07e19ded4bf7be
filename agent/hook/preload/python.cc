// Loads the hook into a Python that has not found it, as after `export PYTHONPATH=.` or with -I.
#include "agent/hook/preload/environment.h"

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

// Python raises such an event once it is ready, just before it runs the script, module or command.
int OnAuditEvent(const char* event, void* /*arguments*/, void* /*data*/) {
  static bool is_loaded = false;
  constexpr char kRun[] = "cpython.run_";
  if (is_loaded || std::strncmp(event, kRun, sizeof kRun - 1) != 0) return 0;
  is_loaded = true;
  PyRun_SimpleStringFlags(kLoadHook, nullptr);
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
