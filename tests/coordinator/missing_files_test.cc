#include "coordinator/core/describe/missing_files.h"

#include <gmock/gmock.h>

namespace muster {
namespace {

TEST(ExplainMissingFile, BlamesOnlyWhatTheFailureNames) {
  v1::JobSpec spec;
  spec.mutable_command()->set_shell("cd sub && python train.py");
  spec.add_inputs()->set_path("data/train");
  for (const char* path :
       {"data", "my conf.yaml", "sub/local.json", "shards/*.tar", "wandb", "lib", "lib/*.py",
        "src/pkg/_version.py", "pkg/_C.cpython-312-x86_64-linux-gnu.so"}) {
    (*spec.mutable_workdir()->mutable_left_out())[path] = ".gitignore";
  }
  struct Case {
    const char* message;
    std::string blamed;
    const char* output = "";
    const char* kind = "exception";
  };
  const Case cases[] = {
      {"FileNotFoundError: [Errno 2] No such file or directory: './data/rows.txt'", "data"},
      {"No such file or directory: '/s/attempts/j-1.1.a/work/data/x'", "data"},
      {"No such file or directory: '../data/x'", "data"},
      {"No such file or directory: 'my conf.yaml'", "my conf.yaml"},
      {"No such file or directory: 'local.json'", "sub/local.json"},
      {"shards/007.tar does not exist.", "shards/*.tar"},
      {"AssertionError: data/val", "data"},
      {"exited with code 2", "data", "ls: cannot access 'data': No such file or directory\n",
       "exit"},
      {"No module named 'lib'", "lib"},
      {"No module named 'lib.models'", "lib"},
      {"No module named 'pkg._version'", "src/pkg/_version.py"},
      {"cannot import name '_C' from partially initialized module 'pkg' (most likely",
       "pkg/_C.cpython-312-x86_64-linux-gnu.so"},
      {"No module named 'wandb'", ""},
      {"KeyError: 'data'", ""},
      {"No such file or directory: '/work/data/x'", ""},
      {"No such file or directory: 'metadata/x'", ""},
      {"No such file or directory: 'data/train/x'", ""},
      {"ReadError: shards/007.tar is damaged", ""},
      {"ZeroDivisionError", "", "reading data/x\n    open('data/missing')\nZeroDivisionError\n"},
      {"could not write data/x", "", "", "disk_full"},
  };
  for (const Case& c : cases) {
    v1::RootCause cause;
    cause.set_kind(c.kind);
    cause.set_message(c.message);
    cause.set_output(c.output);
    ExplainMissingFile(spec, "j-1", cause);
    EXPECT_EQ(cause.next_step().substr(0, cause.next_step().find(" was not sent")), c.blamed)
        << c.message;
  }
}

}  // namespace
}  // namespace muster
