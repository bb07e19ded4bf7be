#include "agent/environment/python/inspect.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Inspection : public testing::Test {
 protected:
  void SetUp() override {
    const std::optional<fs::path> found = FindPythonOnPath(CurrentEnvironment());
    if (!found) GTEST_SKIP() << "there is no Python on the PATH";
    python_ = *found;
  }

  // Its imports leave a mark, and fail if a GPU is visible.
  void InstallTorch(std::string_view version_file) {
    RemoveAll(folder_.path() / "site/torch");
    folder_.Append("site/torch/version.py", version_file);
    folder_.Append("site/torch/__init__.py", R"(
import os
assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
with open(os.path.dirname(__file__) + "/../../imports", "a") as marks:
    marks.write("x")
class _C:
    _cuda_getArchFlags = lambda: "sm_80 compute_90"
)");
  }
  int64_t Imports() const { return FileSize(folder_.path() / "imports"); }

  v1::Python Inspect(absl::Duration timeout = absl::Minutes(2)) const {
    Environment environment = CurrentEnvironment();
    environment["PYTHONPATH"] = folder_.path() / "site";
    environment["CUDA_VISIBLE_DEVICES"] = "0";
    return InspectPython("env", python_, environment, folder_.path() / "cache", timeout);
  }

  void UseScript(std::string_view body) {
    fs::remove(folder_.path() / "python");
    python_ = folder_.Append("python", absl::StrCat("#!/bin/sh\n", body, "\n"));
    fs::permissions(python_, fs::perms::owner_all);
  }

  ScratchFolder folder_;
  fs::path python_;
};

TEST_F(Inspection, ListsPackagesAndReadsTorchWithoutImportingIt) {
  folder_.Append("site/My_Pkg-1.0.dist-info/METADATA",
                 "Name: My_Pkg\r\nVersion: 1.0+x\r\n\r\nVersion: 9");
  folder_.Append("site/~old-1.dist-info/METADATA", "Name: old\nVersion: 1\n");
  folder_.Append("site/legacy.egg-info", "Metadata-Version: 1.1\nName: legacy\nVersion: 0.3\n");
  folder_.Append("site/sitecustomize.py", "print('noise', end='', flush=True)");
  InstallTorch("__version__ = '2.5.1+xpu'\ncuda = None\n");
  const v1::Python found = Inspect();
  ASSERT_EQ(found.error(), "");
  EXPECT_THAT(found.version(), testing::StartsWith("3."));
  EXPECT_EQ(found.packages().at("my-pkg"), "1.0+x");
  EXPECT_EQ(found.packages().at("legacy"), "0.3");
  EXPECT_FALSE(found.packages().contains("old"));
  EXPECT_EQ(found.packages().at("torch"), "2.5.1+xpu");
  EXPECT_EQ(found.torch_backend(), "xpu");
  EXPECT_EQ(Imports(), 0);
}

TEST_F(Inspection, ImportsAGpuTorchOncePerInstallation) {
  InstallTorch("__version__ = '2.5.1+cu121'\ncuda: Optional[str] = '12.1'\nhip = None\n");
  for (int i = 0; i < 2; ++i) {
    const v1::Python found = Inspect();
    EXPECT_EQ(found.torch_backend() + found.torch_runtime(), "cuda12.1");
    EXPECT_THAT(found.torch_archs(), ElementsAre("sm_80", "compute_90"));
    EXPECT_EQ(Imports(), 1);
  }
  InstallTorch("__version__ = '2.5.1+rocm6.2'\ncuda = None\nhip = '6.2.41133-dd7f95766'\n");
  folder_.Append("site/torch/__init__.py", "raise ImportError");
  Inspect();
  const v1::Python broken = Inspect();
  EXPECT_EQ(Imports(), 2);
  EXPECT_EQ(broken.torch_backend() + broken.torch_runtime(), "rocm6.2");
  EXPECT_THAT(broken.torch_archs(), ElementsAre());
}

TEST_F(Inspection, SaysWhatWentWrong) {
  python_ = folder_.path() / "missing";
  EXPECT_THAT(Inspect().error(), HasSubstr("No such file"));
  UseScript("echo first; printf 'bad \\377\\n' >&2; exit 1");
  EXPECT_EQ(Inspect().error(), "bad \\xff");
  UseScript("true");
  EXPECT_THAT(Inspect().error(), HasSubstr("is it a Python?"));
  UseScript("yes");
  EXPECT_THAT(Inspect().error(), HasSubstr("more than 512 KiB"));
  UseScript("sleep 1000");
  EXPECT_THAT(Inspect(absl::Milliseconds(50)).error(), HasSubstr("no answer in 50ms"));
}

TEST_F(Inspection, DiesWithItsParent) {
  // The script inherits the write end, so the pipe ends only when it and its `sleep` are gone.
  Pipe pipe = MakePipe().value();
  constexpr int kInherited = 9;
  UseScript("sleep 0.2; echo >&9; sleep 1000");
  const pid_t parent = ::fork();
  if (parent == 0) {
    ::dup2(::fcntl(pipe.write_end.get(), F_DUPFD_CLOEXEC, kInherited + 1), kInherited);
    ::_exit(Inspect().error().empty() ? 0 : 1);
  }
  pipe.write_end.Close();
  char byte = 0;
  EXPECT_EQ(::read(pipe.read_end.get(), &byte, 1), 1);
  ::kill(parent, SIGKILL);
  Reap(parent);
  EXPECT_EQ(::read(pipe.read_end.get(), &byte, 1), 0);
}

TEST(FindPythonOnPath, PrefersAnExecutablePython) {
  const ScratchFolder folder;
  const fs::path three = folder.Append("a/python3", "");
  const fs::path plain = folder.Append("b/python", "");
  const Environment environment = {
      {"PATH", absl::StrCat(three.parent_path().native(), "::", plain.parent_path().native())}};
  EXPECT_EQ(FindPythonOnPath(environment), std::nullopt);
  fs::permissions(three, fs::perms::owner_all);
  EXPECT_EQ(FindPythonOnPath(environment), three);
  fs::permissions(plain, fs::perms::owner_all);
  EXPECT_EQ(FindPythonOnPath(environment), plain);
}

}  // namespace
}  // namespace muster
