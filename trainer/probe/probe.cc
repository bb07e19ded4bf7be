#include "trainer/probe/probe.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>
#include <map>
#include <system_error>

#include "absl/strings/str_format.h"
#include "common/os/fd.h"
#include "common/training/json.h"
#include "trainer/probe/rounds.h"

namespace muster {
namespace {

using Opener = std::function<std::unique_ptr<MatmulBenchmark>()>;
using Failures = std::map<Precision, std::string>;

constexpr int kReportVersion = 1;

// What the child leaves behind, however it ends.
struct ChildResult {
  ProbeFigures figures;
  bool complete = false;
  std::array<char, 8> kind = {};
  std::array<char, 300> exception = {};
};

[[noreturn]] void ThrowErrno(const char* action) {
  throw std::system_error(errno, std::generic_category(), action);
}

template <size_t kSize>
void StoreFirstLine(std::string_view text, std::array<char, kSize>& to) {
  text.substr(0, text.find('\n')).copy(to.data(), kSize - 1);
}

[[noreturn]] void Work(const Opener& open, pid_t parent, ChildResult& result) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) std::_Exit(1);
  const rlimit no_core_file = {};
  ::setrlimit(RLIMIT_CORE, &no_core_file);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);  // Libraries' chatter must stay out of the report.
  try {
    const std::unique_ptr<MatmulBenchmark> benchmark = open();
    StoreFirstLine(benchmark->Kind(), result.kind);
    RunProbeRounds(*benchmark, result.figures);
    result.complete = true;
  } catch (const std::exception& error) {
    StoreFirstLine(error.what(), result.exception);
  }
  std::_Exit(0);
}

// Returns the child's wait status.
int WorkInChild(const Opener& open, ChildResult& result) {
  void* memory =
      ::mmap(nullptr, sizeof result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) ThrowErrno("cannot map memory");
  const auto unmap = [](ChildResult* shared) { ::munmap(shared, sizeof *shared); };
  const std::unique_ptr<ChildResult, decltype(unmap)> shared(new (memory) ChildResult(result));

  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) ThrowErrno("cannot make a pipe");
  const Fd closes_with_child(ends[0]);
  Fd childs_end(ends[1]);
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) ThrowErrno("cannot start a process");
  if (child == 0) Work(open, parent, *shared);
  childs_end.Close();

  // With no events asked for, poll reports only that the other end is gone.
  pollfd watched[] = {{closes_with_child.get(), 0, 0}, {STDOUT_FILENO, 0, 0}};
  TEMP_FAILURE_RETRY(::poll(watched, std::size(watched), -1));
  if (watched[1].revents != 0) ::kill(child, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(child, &status, 0));
  result = *shared;
  return status;
}

std::string CauseOfEnd(const ChildResult& result, int status) {
  if (result.exception.front() != '\0') return result.exception.data();
  if (WIFSIGNALED(status)) {
    return "the process ended with signal " + std::to_string(WTERMSIG(status)) + " (" +
           ::strsignal(WTERMSIG(status)) + ")";
  }
  return "the process exited with code " + std::to_string(WEXITSTATUS(status));
}

// A lack of memory, or a signal from outside, says nothing about the precision that was running.
bool IsArithmeticToBlame(const ChildResult& result, int status) {
  if (WIFSIGNALED(status)) {
    constexpr int kCrashes[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
    return std::ranges::count(kCrashes, WTERMSIG(status)) > 0;
  }
  constexpr const char* kShortages[] = {"out of memory", "OUT_OF_",   "ALLOC_FAILED",
                                        "allocate",      "bad_alloc", "busy or unavailable"};
  return std::ranges::none_of(kShortages, [&](const char* words) {
    return std::strstr(result.exception.data(), words) != nullptr;
  });
}

// Several times what rounding explains. Broken arithmetic is off by about 1.
double Tolerance(Precision precision) {
  return precision == Precision::kBf16 ? 0.1 : precision == Precision::kFp16 ? 0.05 : 0.01;
}

std::string Inaccuracy(Precision precision, double error) {
  if (!std::isfinite(error)) return "some results were not finite";
  if (error <= Tolerance(precision)) return "";
  return absl::StrFormat("results were off by %.3g of their typical size, where %g is allowed",
                         error, Tolerance(precision));
}

Json Describe(Precision precision, ProbeFigures& figures, const Failures& failures) {
  const ProbeFigures::PerPrecision& own = figures[precision];
  if (own.skipped) {
    return {{"gflops", Json::array()}, {"correct", false}, {"problem", failures.at(precision)}};
  }
  const std::string problem = Inaccuracy(precision, own.error);
  return {{"size", own.size},
          {"gflops", own.gflops},
          {"relative_error", own.error},
          {"correct", problem.empty()},
          {"problem", problem}};
}

// Throws if nothing can be measured.
void Measure(const Opener& open, Json& report) {
  Failures failures;
  ChildResult result;
  while (true) {
    result = {};
    for (const auto& [precision, cause] : failures) result.figures[precision].skipped = true;
    // A new process each time: after some errors, a GPU's context fails every later call.
    const int status = WorkInChild(open, result);
    if (result.complete) break;
    const Precision culprit = result.figures.in_progress.value_or(Precision::kFp32);
    if (culprit == Precision::kFp32 || !IsArithmeticToBlame(result, status)) {
      throw std::runtime_error(CauseOfEnd(result, status));
    }
    failures[culprit] = CauseOfEnd(result, status);
  }
  report["device"] = result.kind.data();
  for (const Precision precision : kPrecisionsBestFirst) {
    report["precisions"][Name(precision)] = Describe(precision, result.figures, failures);
  }
}

}  // namespace

ProbeReport Probe(const Opener& open) {
  Json report = {{"version", kReportVersion}};
  try {
    Measure(open, report);
  } catch (const std::exception& error) {
    report["error"] = error.what();
  }
  return {.json = report.dump(-1, ' ', false, Json::error_handler_t::replace),
          .measured = !report.contains("error")};
}

}  // namespace muster
