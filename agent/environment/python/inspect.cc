#include "agent/environment/python/inspect.h"

#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/environment/python/scripts.h"
#include "common/files/digest.h"
#include "common/os/run_program.h"
#include "common/os/steady_clock.h"
#include "common/requirements/requirement.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

// A node's whole description, with all of its Pythons, must fit in 1 MiB.
constexpr int64_t kMaxPackageBytes = 96 * kKiB;
constexpr int64_t kMaxOutputBytes = 512 * kKiB;
constexpr size_t kMaxKernels = 64;
constexpr absl::Duration kRetryImportAfter = absl::Hours(1);

constexpr std::string_view kRowPrefix = "muster\t";
constexpr std::string_view kLastRow = "\nmuster\tend\n";

using Row = std::vector<std::string>;

struct Interpreter {
  fs::path path;
  Environment environment;
  absl::Duration timeout;
  std::optional<UnixIds> ids;
};

std::string Clipped(std::string_view text, size_t limit) {
  return Printable(text.substr(0, limit));
}

std::vector<std::string> AbsoluteEntries(const Environment& environment, const std::string& name) {
  const auto list = environment.find(name);
  if (list == environment.end()) return {};
  return absl::StrSplit(list->second, ':', [](std::string_view p) { return p.starts_with('/'); });
}

Environment WithoutGpusOrCurrentFolder(Environment environment) {
  for (const char* mask : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
    environment[mask] = "";
  }
  environment["PYTHONPATH"] = absl::StrJoin(AbsoluteEntries(environment, "PYTHONPATH"), ":");
  environment["PYTHONDONTWRITEBYTECODE"] = "1";
  environment["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0";  // Plug-ins may open their devices.
  return environment;
}

// The rows that the script reports. Whatever else the interpreter prints can only explain a
// failure.
absl::StatusOr<std::vector<Row>> RowsIn(const std::string& output) {
  std::vector<Row> rows;
  std::string_view last_line;
  for (std::string_view line : absl::StrSplit(output, '\n', absl::SkipWhitespace())) {
    if (absl::ConsumePrefix(&line, kRowPrefix)) {
      rows.push_back(absl::StrSplit(line, '\t'));
    } else {
      last_line = absl::StripAsciiWhitespace(line);
    }
  }
  if (output.find(kLastRow) != std::string::npos) return rows;
  return absl::UnknownError(last_line.empty() ? "it ended without an answer; is it a Python?"
                                              : last_line);
}

absl::StatusOr<std::vector<Row>> Run(const Interpreter& interpreter, std::string_view script) {
  ASSIGN_OR_RETURN(
      const ProgramResult result,
      RunProgram({.command = {interpreter.path, "-c", absl::StrCat(kScriptPrelude, script)},
                  .environment = interpreter.environment,
                  .timeout = interpreter.timeout,
                  .max_bytes = kMaxOutputBytes,
                  .merges_errors = true,
                  .last_output = std::string(kLastRow),
                  .ids = interpreter.ids}));
  return RowsIn(result.output);
}

// Separated by spaces; empty if unknown.
std::string Kernels(const Interpreter& interpreter, const std::string& torch_folder,
                    const std::string& stamp, const fs::path& cache_folder) {
  // An import takes hundreds of megabytes, and two Pythons may share one torch.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  const fs::path cache = cache_folder / ("torch-" + DigestOf(torch_folder));
  const std::string heading = stamp + "\n";
  const absl::StatusOr<std::string> cached = ReadFile(cache, kMaxOutputBytes);
  if (cached.ok() && cached->starts_with(heading)) return cached->substr(heading.size());
  static auto& next_tries = *new std::map<std::string, absl::Time>;
  absl::Time& next_try = next_tries[cache.native() + stamp];
  if (SteadyNow() < next_try) return "";
  for (const Row& row : Run(interpreter, kKernelScript).value_or(std::vector<Row>())) {
    if (row.size() != 2 || row[0] != "kernels") continue;
    // Without the cache, the next inspection is merely slower.
    if (MakeFolders(cache_folder).ok()) WritePrivateFile(cache, heading + row[1]).IgnoreError();
    return row[1];
  }
  next_try = SteadyNow() + kRetryImportAfter;
  return "";
}

void AddTorch(const Row& row, const Interpreter* interpreter, const fs::path& cache_folder,
              v1::Python& python) {
  // A package's metadata often lacks the local part, which names the build.
  (*python.mutable_packages())["torch"] = Clipped(row[1], 64);
  python.set_torch_backend(Clipped(row[2], 16));
  python.set_torch_runtime(Clipped(row[3], 32));
  if (interpreter == nullptr) return;
  // Under this variable a card runs another target's kernels, so the list would mislead.
  const bool is_overridden = interpreter->environment.contains("HSA_OVERRIDE_GFX_VERSION");
  if (row[2] != "cuda" && (row[2] != "rocm" || is_overridden)) return;
  const std::string listed = Kernels(*interpreter, row[4], row[5], cache_folder);
  const std::vector<std::string_view> kernels =
      absl::StrSplit(listed, absl::ByAnyChar(" ;"), absl::SkipEmpty());
  if (kernels.size() > kMaxKernels) return;
  for (const std::string_view kernel : kernels) python.add_torch_archs(Clipped(kernel, 48));
}

// Without an interpreter to ask, its torch's kernels stay unknown.
absl::StatusOr<v1::Python> Describe(const std::vector<Row>& rows, const Interpreter* interpreter,
                                    const fs::path& cache_folder) {
  v1::Python python;
  for (const Row& row : rows) {
    if (row[0] == "version" && row.size() == 2) {
      python.set_version(Clipped(row[1], 32));
    } else if (row[0] == "package" && row.size() == 3) {
      // The first on the import path hides the others.
      python.mutable_packages()->try_emplace(Clipped(requirements::NormalizedName(row[1]), 128),
                                             Clipped(row[2], 64));
    } else if (row[0] == "torch" && row.size() == 6) {
      AddTorch(row, interpreter, cache_folder, python);
    }
  }
  if (std::cmp_less_equal(python.ByteSizeLong(), kMaxPackageBytes)) return python;
  return absl::OutOfRangeError(absl::StrCat("the list of its ", python.packages_size(),
                                            " packages is larger than the limit of ",
                                            FormatBytes(kMaxPackageBytes)));
}

absl::StatusOr<v1::Python> Inspect(const Interpreter& interpreter, const fs::path& cache_folder) {
  ASSIGN_OR_RETURN(const std::vector<Row> rows, Run(interpreter, kListingScript));
  return Describe(rows, &interpreter, cache_folder);
}

}  // namespace

v1::Python InspectPython(const std::string& name, const fs::path& interpreter,
                         const Environment& environment, const fs::path& cache_folder,
                         absl::Duration timeout, const std::optional<UnixIds>& ids) {
  const absl::StatusOr<v1::Python> found =
      Inspect({interpreter, WithoutGpusOrCurrentFolder(environment), timeout, ids}, cache_folder);
  v1::Python python = found.value_or(v1::Python());
  python.set_name(name);
  python.set_path(Printable(interpreter.native()));
  python.set_error(Clipped(found.status().message(), 300));
  return python;
}

std::optional<fs::path> FindPythonOnPath(const Environment& environment) {
  const std::optional<fs::path> python = FindProgram("python", environment);
  return python ? python : FindProgram("python3", environment);
}

v1::Python ReadPythonListing(const fs::path& file) {
  const auto read = [&]() -> absl::StatusOr<v1::Python> {
    ASSIGN_OR_RETURN(const std::string output, ReadFile(file, kMaxOutputBytes));
    ASSIGN_OR_RETURN(const std::vector<Row> rows, RowsIn(output));
    return Describe(rows, /*interpreter=*/nullptr, {});
  };
  const absl::StatusOr<v1::Python> found = read();
  v1::Python python = found.value_or(v1::Python());
  python.set_error(Clipped(found.status().message(), 300));
  return python;
}

}  // namespace muster
