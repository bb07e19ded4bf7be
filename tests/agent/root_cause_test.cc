#include "agent/diagnosis/root_cause.h"

#include <gmock/gmock.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/supervisor/output.h"
#include "common/text/printable.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

using testing::EndsWith;
using testing::HasSubstr;

constexpr char kPeerClosed[] =
    "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:4012";

std::string Raised(std::string_view exception) {
  return absl::StrCat(
      "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n",
      "    step()\n", exception);
}

// What happens to two ranks on a node.
class Story {
 public:
  Story& At(double seconds) {
    time_ = static_cast<int64_t>(1e9 + seconds * 1e6);
    journal_ += supervisor::TimeLine(time_);
    return *this;
  }

  Story& Prints(int rank, const std::string& text, const std::string& prefix = "") {
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      evidence.output[rank].push_back({absl::StrCat(prefix, line), time_});
    }
    return *this;
  }

  Story& Exits(int rank, int code) { return Then(supervisor::ExitLine({rank, code})); }
  Story& Dies(int rank, int signal) {
    return Then(supervisor::ExitLine({rank, 128 + signal, signal}));
  }
  Story& Signalled() { return Then(supervisor::kSignalledLine); }
  Story& Then(std::string_view line) {
    journal_ += line;
    return *this;
  }

  Diagnosis Diagnose() {
    evidence.journal = supervisor::ParseJournal(journal_);
    return FindRootCause(evidence).value_or(Diagnosis());
  }
  v1::RootCause Cause() { return Diagnose().cause; }

  Evidence evidence = {.ranks = 2, .has_peers = true, .has_gpus = true};

 private:
  int64_t time_ = 1'000'000'000;
  std::string journal_ = supervisor::TimeLine(time_);
};

TEST(RootCause, NamesTheErrorsThatItKnows) {
  const std::pair<const char*, const char*> cases[] = {
      {"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "gpu_memory"},
      {"torch.OutOfMemoryError: HIP out of memory. Tried to allocate 20.00 MiB", "gpu_memory"},
      {"torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled cuda error\n"
       "Last error:\nCuda failure 2 'out of memory'",
       "gpu_memory"},
      {"RuntimeError: CUDA error: no kernel image is available for execution on the device",
       "missing_kernel"},
      {"RuntimeError: HIP error: invalid device function", "missing_kernel"},
      {"torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, invalid usage",
       "nccl"},
      {"torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, remote process exited "
       "or there was a network error",
       "peer_lost"},
      {kPeerClosed, "peer_lost"},
      {"RuntimeError: Timed out waiting 1800000ms for recv operation to complete", "peer_lost"},
      {"torch.distributed.DistNetworkError: Failed to recv, got 0 bytes. Connection was likely "
       "closed. Did the remote server shutdown or crash?",
       "peer_lost"},
      {"  File \"/lib/urllib3/response.py\", line 1, in read\n"
       "ConnectionResetError: [Errno 104] Connection reset by peer",
       "exception"},
      {"OSError: [Errno 28] No space left on device", "disk_full"},
      {"MemoryError", "host_memory"},
      {"ValueError: bad batch", "exception"},
  };
  for (const auto& [exception, kind] : cases) {
    const v1::RootCause cause = Story().Prints(1, Raised(exception)).Exits(1, 1).Cause();
    EXPECT_EQ(cause.kind(), kind) << exception;
    EXPECT_EQ(cause.output(), Raised(exception));
    EXPECT_EQ(cause.next_step().empty(), cause.kind() == "exception") << exception;
  }
}

TEST(RootCause, AnErrorAfterADeviceSideAssertIsPutDownToIt) {
  const std::string failure = Raised("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED");
  EXPECT_EQ(Story().Prints(0, failure).Exits(0, 1).Cause().kind(), "gpu_memory");
  Story story;
  story.Prints(0, "Loss.cu:9: nll: block: [0,0,0], thread: [4,0,0] Assertion `t < n` failed.");
  EXPECT_EQ(story.Prints(0, failure).Exits(0, 1).Cause().message(),
            "rank 0 met a device-side assert: assertion `t < n` failed.");
  const std::string advice =
      Raised("RuntimeError: CUDA error: out of memory\nCompile to enable device-side assertions.");
  EXPECT_EQ(Story().Prints(0, advice).Exits(0, 1).Cause().kind(), "gpu_memory");
}

TEST(RootCause, TellsWhatWasFull) {
  const std::string unfinished =
      Raised("RuntimeError: [enforce fail at inline_container.cc:6] . unexpected pos 64 vs 0");
  const std::string then = "\n\nDuring handling of the above exception, another one:\n\n";
  const std::pair<std::string, const char*> cases[] = {
      {Raised("OSError: [Errno 28] No space left on device: '/dev/shm/cache'"), "shared memory"},
      {Raised("    sl = _multiprocessing.SemLock(\nOSError: [Errno 28] No space left on device"),
       "shared memory"},
      {Raised("RuntimeError: PytorchStreamWriter failed writing file data/3") + then + unfinished,
       "could not write"},
      {unfinished, "could not write"},
      {Raised("OSError: [Errno 5] Input/output error") + then + unfinished, "Input/output"},
  };
  for (const auto& [output, words] : cases) {
    EXPECT_THAT(Story().Prints(0, output).Exits(0, 1).Cause().message(), HasSubstr(words));
  }
}

TEST(RootCause, ReadsPastWhatLaunchersPutBeforeEachLine) {
  for (const char* prefix :
       {"[default0]:", "[default0]:[rank0]: ", "[trainer0]:", "gpu-7: ", "10.0.0.7: [rank0]: ",
        "[1,0]<stderr>:", " 0: ", "[0] ", "(Worker pid=81, ip=10.0.0.7) ", "Mar  3 10:00:01 ",
        "2026-03-03T10:00:01.123Z ", "2026-03-03 10:00:01,123 ERROR | "}) {
    for (const bool is_launcher : {false, true}) {
      Story story;
      story.evidence = {.is_launcher = is_launcher};
      const v1::RootCause cause =
          story.Prints(0, Raised("KeyError: 7"), prefix).Prints(0, "ended").Exits(0, 1).Cause();
      EXPECT_EQ(cause.message(), "rank 0 raised KeyError: 7") << prefix;
    }
  }
}

TEST(RootCause, TakesMixedTracebacksApart) {
  const std::vector<std::string> first = absl::StrSplit(Raised("KeyError: 7"), '\n');
  const std::vector<std::string> second = absl::StrSplit(Raised(kPeerClosed), '\n');
  const auto cause_under = [&](const char* one, const char* other) {
    Story story;
    story.evidence.is_launcher = true;
    story.evidence.first_rank = 4;
    for (size_t i = 0; i < first.size(); ++i)
      story.Prints(4, second[i], other).Prints(4, first[i], one);
    return story.Exits(4, 1).Cause().message();
  };
  EXPECT_EQ(cause_under("[default1]:", "[default0]:"), "rank 5 raised KeyError: 7");
  EXPECT_EQ(cause_under("left: ", "right: "), "the command raised KeyError: 7");
}

TEST(RootCause, GoesByTheFailureThatAShellOutlived) {
  Story story;
  story.Prints(0, Raised("KeyError: 7")).Prints(0, "muster: failed with code 1: python a.py");
  story.At(600).Prints(0, Raised("FileNotFoundError: model.pt")).Exits(0, 1);
  EXPECT_EQ(story.Cause().output(), Raised("KeyError: 7"));
}

TEST(RootCause, APeerIsLostOnlyIfItsConnectionClosedAndNothingHereFailedFirst) {
  const auto raises = [](const char* error) {
    return Story().Prints(0, Raised(error)).Exits(0, 1);
  };
  EXPECT_TRUE(raises(kPeerClosed).Diagnose().has_lost_peer);
  EXPECT_FALSE(raises(kPeerClosed).Dies(1, SIGKILL).Diagnose().has_lost_peer);
  EXPECT_FALSE(raises("RuntimeError: Timed out waiting 1800000ms for recv operation to complete")
                   .Diagnose()
                   .has_lost_peer);
}

TEST(RootCause, ARankThatIsSlowToExitOutranksThePeersThatItBroke) {
  Story story;
  story.Prints(1, Raised("ValueError: bad batch")).At(2).Prints(0, Raised(kPeerClosed)).Exits(0, 1);
  EXPECT_EQ(story.Cause().message(), "rank 1 raised ValueError: bad batch");
  const v1::RootCause cause = story.Signalled().Dies(1, SIGTERM).Cause();
  EXPECT_EQ(cause.rank(), 1);
  EXPECT_EQ(cause.exit_code(), 0);

  Story stuck;
  stuck.Prints(1, Raised("KeyError: 7"), "[rank1]: ").At(600).Prints(0, Raised(kPeerClosed));
  EXPECT_EQ(stuck.Exits(0, 1).Cause().output(), Raised("KeyError: 7"));
}

TEST(RootCause, WhatARankSurvivedIsNoCause) {
  const auto after_a_traceback = [] { return Story().Prints(1, Raised("OSError: flaky")); };
  EXPECT_EQ(after_a_traceback().At(60).Prints(0, Raised(kPeerClosed)).Exits(0, 1).Cause().kind(),
            "peer_lost");
  EXPECT_EQ(after_a_traceback().At(2).Prints(1, "going on").Exits(1, 3).Cause().message(),
            "rank 1 exited with code 3");
  EXPECT_EQ(after_a_traceback().At(600).Exits(1, 1).Cause().kind(), "exit");
  EXPECT_EQ(after_a_traceback().Exits(0, 3).Cause().rank(), 0);
  EXPECT_EQ(after_a_traceback().Exits(1, 0).Cause().kind(), "");
}

TEST(RootCause, TakingTheStopIsNoCause) {
  EXPECT_EQ(Story().Signalled().Prints(0, Raised("KeyboardInterrupt")).Exits(0, 1).Cause().kind(),
            "");
  EXPECT_EQ(Story().Signalled().Then(supervisor::kKilledLine).Dies(0, SIGKILL).Cause().kind(), "");
  EXPECT_EQ(Story().Signalled().Dies(0, SIGSEGV).Cause().kind(), "signal");
}

TEST(RootCause, LooksPastWhatGoesWrongInTheCleanUp) {
  const std::string chain =
      absl::StrCat(Raised("ValueError: first"),
                   "\n\nDuring handling of the above exception, another exception occurred:\n\n",
                   Raised(kPeerClosed), "\nException ignored in: <function Loader.__del__>\n",
                   Raised("AttributeError: gone"));
  const v1::RootCause cause = Story().Prints(0, chain).Exits(0, 1).Cause();
  EXPECT_EQ(cause.message(), "rank 0 raised ValueError: first");
  EXPECT_THAT(cause.output(), EndsWith(kPeerClosed));
}

TEST(RootCause, ASigkillIsForMemoryOnlyOnTheKernelsWord) {
  Story story;
  EXPECT_EQ(story.Exits(0, 137).Cause().message(), "rank 0 was killed by signal 9 (SIGKILL)");
  EXPECT_FALSE(FindRootCause(story.evidence)->is_oom_kill);
  story.evidence.short_of_memory = {0};
  EXPECT_EQ(story.Cause().kind(), "host_memory");
  EXPECT_TRUE(FindRootCause(story.evidence)->is_oom_kill);
}

TEST(RootCause, ReadsTheErrorsOfNativePrograms) {
  Story trainer;
  trainer.Prints(0, "error: [gloo/transport/tcp/pair.cc:547] Connection closed by peer")
      .Exits(0, 1);
  trainer.Signalled().Prints(1, "error: cannot read notes.txt").Exits(1, 2);
  EXPECT_EQ(trainer.Cause().message(), "rank 1 exited with code 2: cannot read notes.txt");
  EXPECT_EQ(Story()
                .Prints(0, "  what():  [Rank 0] Watchdog caught collective operation timeout: Work")
                .Dies(0, SIGABRT)
                .Cause()
                .kind(),
            "peer_lost");
}

TEST(RootCause, FindsTheRankInALaunchersOutput) {
  const std::string report = Raised(
      "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\nFailures:\n[1]:\n"
      "  rank      : 0 (local_rank: 0)\n  exitcode  : -15 (pid: 7)\n"
      "Root Cause (first observed failure):\n[0]:\n"
      "  rank      : 1 (local_rank: 1)\n  exitcode  : ");
  const auto launcher = [] {
    Story story;
    story.evidence.is_launcher = true;
    return story;
  };
  const v1::RootCause crash = launcher().Prints(0, report + "-11 (pid: 8)").Exits(0, 1).Cause();
  EXPECT_THAT(crash.message(), HasSubstr("rank 1 was killed by signal 11"));

  Story overtaken = launcher();
  overtaken.Prints(0, Raised("KeyError: 7"), "[rank0]: ")
      .Prints(0, Raised(kPeerClosed), "[rank1]: ");
  EXPECT_EQ(overtaken.At(1).Prints(0, report + "1 (pid: 8)").Exits(0, 1).Cause().message(),
            "rank 0 raised KeyError: 7");
  EXPECT_FALSE(launcher().Exits(0, 4).Cause().has_rank());
}

TEST(RootCause, NoOutputIsTooOddForIt) {
  std::string prefixes;
  for (int i = 0; i < 500'000; ++i) prefixes += "[rank1]:";
  EXPECT_EQ(Story().Prints(1, prefixes + "error: deep").Exits(1, 2).Cause().message(),
            "rank 1 exited with code 2: deep");

  std::string report = std::string(200'000, '\n') +
                       Raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError:");
  report += "\n  exitcode : -2147483648";
  for (int i = 0; i < 20'000; ++i) report += "\n  exitcode : 3";
  Story launcher;
  launcher.evidence.is_launcher = true;
  EXPECT_EQ(launcher.Prints(0, report).Exits(0, 1).Cause().exit_code(), 3);
}

TEST(OutputTail, GivesEachRanksLastLinesAsATerminalShowsThem) {
  const ScratchFolder folder;
  const fs::path log = folder.Append("log", "the end of a frame, MLG1");
  const absl::StatusOr<Fd> file = OpenFile(log, O_WRONLY | O_APPEND);
  supervisor::LogWriter writer(file->get(), INT64_MAX);
  writer.Write(3, "10%\r\x1b[1;31m90");
  writer.Write(4, "other");
  writer.Write(3, "%\x1b[0m\r\n");
  std::map<int, OutputLines> tails = ReadOutputTails(log);
  EXPECT_EQ(LastLines(tails[3]), "90%\n");
  EXPECT_EQ(LastLines(tails[4]), "other\n");
}

TEST(OutputTail, AnExcerptIsShortValidText) {
  std::string text;
  for (int i = 0; i < 9000; ++i) text += i % 1500 == 0 ? "\xff\n" : "é";
  const std::string excerpt = Excerpt(text + "\nlast\n", Keep::kEnd);
  EXPECT_TRUE(IsUtf8(excerpt));
  EXPECT_LE(excerpt.size(), 8192);
  EXPECT_THAT(excerpt, EndsWith("é...\nlast"));
}

}  // namespace
}  // namespace muster
