#include "common/os/run_program.h"

#include <gmock/gmock.h>

#include "common/os/signals.h"

namespace muster {
namespace {

ProgramOptions ShellLine(const std::string& line) {
  return {.command = {"/bin/sh", "-c", line}, .environment = {{"PATH", "/usr/bin:/bin"}}};
}

TEST(RunProgram, CollectsBothStreamsInFull) {
  const ProgramResult result =
      RunProgram(ShellLine("head -c 300000 /dev/zero; echo oops >&2; exit 3")).value();
  EXPECT_EQ(result.output, std::string(300000, '\0'));
  EXPECT_EQ(result.errors, "oops\n");
  EXPECT_EQ(result.exit_code, 3);
}

TEST(RunProgram, FailsOrKeepsTheTailPastItsLimit) {
  ProgramOptions options = ShellLine("printf 0123456789");
  options.max_bytes = 4;
  EXPECT_TRUE(absl::IsOutOfRange(RunProgram(options).status()));
  options.keeps_tail = true;
  EXPECT_EQ(RunProgram(options).value().output, "6789");
}

TEST(RunProgram, KillsTheWholeGroupAtTheTimeout) {
  Pipe held = MakePipe().value();
  ProgramOptions options = ShellLine("sleep 1000 & sleep 1000");
  options.timeout = absl::Milliseconds(50);
  options.lock_fd = held.write_end.get();
  EXPECT_TRUE(absl::IsDeadlineExceeded(RunProgram(options).status()));
  held.write_end.Close();
  EXPECT_TRUE(WaitForAny({held.read_end.get()}, absl::Seconds(30))) << "a process still holds it";
}

TEST(RunProgram, EndsAtItsLastOutputOrAFailedCheck) {
  ProgramOptions options = ShellLine("echo done; sleep 1000");
  options.last_output = "done";
  EXPECT_EQ(RunProgram(options).value().output, "done\n");
  options.check = [] { return absl::CancelledError(); };
  EXPECT_TRUE(absl::IsCancelled(RunProgram(options).status()));
}

}  // namespace
}  // namespace muster
