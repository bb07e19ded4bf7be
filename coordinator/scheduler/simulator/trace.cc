#include "coordinator/scheduler/simulator/trace.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/status/macros.h"
#include "common/text/csv.h"
#include "common/text/printable.h"

namespace muster::simulator {
namespace {

enum Column {
  kArrival,
  kGpus,
  kDuration,
  kSpeed,
  kPrecision,
  kUser,
  kQueue,
  kPriority,
  kLimit,
  kMemory,
  kPlainUser
};
constexpr std::string_view kColumnNames[] = {
    "arrival_s", "gpus",     "duration_s",   "speed",          "precision",    "user",
    "queue",     "priority", "time_limit_s", "gpu_memory_gib", "by_plain_user"};
constexpr int kRequiredColumns = 3;
// A title or comments may stand above the header.
constexpr int kRowsSearchedForHeader = 20;
constexpr double kMaxSeconds = 1e9;
constexpr double kMaxArrival = 1e10;  // Enough for a Unix time.
constexpr size_t kMaxNameBytes = 128;

using Cells = std::vector<std::string>;

// As spreadsheets that separate cells by semicolons write 17466.
bool MayHaveThousandsPoint(std::string_view number) {
  return number.size() >= 5 && number.size() <= 7 && number.front() != '0' &&
         number[number.size() - 4] == '.';
}

class TraceParser {
 public:
  TraceParser(std::string_view bytes, std::string_view file_name)
      : text_(SpreadsheetText(bytes)), file_name_(Printable(file_name)) {}

  absl::StatusOr<Trace> Parse() {
    Trace trace;
    RETURN_IF_ERROR(ReadHeader(trace));
    int64_t gpus = 0;  // So far; a spreadsheet may end with a row of sums.
    while (status_.ok() && !(row_ = reader_->Next()).empty()) {
      if (row_ == header_ || row_.front().starts_with('#')) continue;
      if (absl::EqualsIgnoreCase(row_.front(), "total") && Cell(kGpus) == absl::StrCat(gpus))
        continue;
      TraceJob job = ReadJob();
      gpus += job.gpus;
      if (job.gpus == 0) {
        ++trace.cpu_jobs;
      } else if (std::ssize(trace.jobs) < kMaxTraceJobs) {
        trace.jobs.push_back(std::move(job));
      } else {
        Fail(absl::StrFormat("this is past the limit of %d jobs; split the trace", kMaxTraceJobs));
      }
    }
    RETURN_IF_ERROR(status_);
    if (trace.jobs.empty()) {
      return absl::InvalidArgumentError(file_name_ + " has no GPU job; it needs a row for each");
    }
    std::ranges::stable_sort(trace.jobs, {}, &TraceJob::arrival);
    return trace;
  }

 private:
  void Fail(std::string_view problem) {
    status_.Update(absl::InvalidArgumentError(
        absl::StrFormat("%s, line %d: %s", file_name_, reader_->line(), problem)));
  }

  absl::Status ReadHeader(Trace& trace) {
    std::string_view missing = kColumnNames[0];
    int most_found = 0;
    for (const char separator : {',', ';', '\t', '|'}) {
      reader_.emplace(text_, separator);
      for (int i = 0; i < kRowsSearchedForHeader; ++i) {
        header_ = reader_->Next();
        const auto has = [&](std::string_view name) {
          return std::ranges::count(header_, name, CsvColumnName) > 0;
        };
        const auto required = std::span(kColumnNames).first(kRequiredColumns);
        const int found = std::ranges::count_if(required, has);
        if (found == kRequiredColumns) return TakeHeader(trace);
        if (found > most_found) missing = *std::ranges::find_if_not(required, has);
        most_found = std::max(most_found, found);
      }
    }
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s has no column `%s`; a trace is CSV whose header names arrival_s, gpus and duration_s",
        file_name_, missing));
  }

  absl::Status TakeHeader(Trace& trace) {
    for (size_t i = 0; i < header_.size(); ++i) {
      const std::string name = CsvColumnName(header_[i]);
      const auto* known = std::ranges::find(kColumnNames, name);
      if (known != std::end(kColumnNames)) {
        std::optional<size_t>& position = positions_[known - kColumnNames];
        if (position) Fail(absl::StrFormat("the column `%s` is given twice; keep one", name));
        position = i;
      } else if (!name.empty() && name != "job" && trace.unused_columns.size() < 16) {
        trace.unused_columns.push_back(Printable(header_[i].substr(0, 40)));
      }
    }
    return status_;
  }

  std::string_view Cell(Column column) const {
    const std::optional<size_t>& position = positions_[column];
    return position && *position < row_.size() ? row_[*position] : std::string_view();
  }

  // An optional column's empty cell gives `fallback`.
  double Number(Column column, double min, double max, bool is_whole = false, double fallback = 0) {
    const std::string_view cell = Cell(column);
    if (cell.empty() && column >= kRequiredColumns) return fallback;
    if (reader_->separator() == ';' && MayHaveThousandsPoint(cell)) {
      Fail(
          absl::StrFormat("`%s` is %s, where the point may mark thousands or decimals; leave it "
                          "out, or add a 0 at the end",
                          kColumnNames[column], Quoted(cell)));
    }
    double value = 0;
    if (absl::SimpleAtod(cell, &value) && value >= min && value <= max &&
        (!is_whole || value == std::floor(value))) {
      return value;
    }
    Fail(absl::StrFormat(
        "`%s` is %s, and must be a %snumber from %.11g to %.11g, with no unit or "
        "thousands separator%s",
        kColumnNames[column], cell.empty() ? "empty" : Quoted(cell), is_whole ? "whole " : "", min,
        max, is_whole ? "" : " and a point for decimals"));
    return fallback;
  }

  bool Flag(Column column) {
    bool flag = false;
    if (!Cell(column).empty() && !absl::SimpleAtob(Cell(column), &flag)) {
      Fail(absl::StrFormat("`%s` is %s, and must be true or false", kColumnNames[column],
                           Quoted(Cell(column))));
    }
    return flag;
  }

  std::string Word(Column column) {
    if (Cell(column).size() > kMaxNameBytes) {
      Fail(absl::StrFormat("`%s` is longer than the limit of %d bytes", kColumnNames[column],
                           kMaxNameBytes));
    }
    return std::string(Cell(column));
  }

  std::vector<Precision> Precisions() {
    const std::string cell = absl::AsciiStrToLower(Cell(kPrecision));
    if (cell == "auto") return {std::begin(kPrecisionsBestFirst), std::end(kPrecisionsBestFirst)};
    std::vector<Precision> precisions;
    for (const std::string_view name :
         absl::StrSplit(cell, absl::ByAnyChar(" ,;|+[]"), absl::SkipEmpty())) {
      const std::optional<Precision> precision = ParsePrecision(name);
      if (!precision) {
        Fail("`precision` has " + Quoted(name) + "; list bf16, fp16 or fp32, or write auto");
      } else if (std::ranges::count(precisions, *precision) == 0) {
        precisions.push_back(*precision);
      }
    }
    return precisions;
  }

  TraceJob ReadJob() {
    if (reader_->ended_in_quotes()) Fail("a quote that opens in this row never closes; close it");
    while (row_.size() > header_.size() && row_.back().empty()) row_.pop_back();
    if (row_.size() > header_.size()) {
      Fail(
          absl::StrFormat("this row has %d cells and the header %d; put quotes around a cell that "
                          "holds the separator",
                          row_.size(), header_.size()));
    }
    return {.arrival = Number(kArrival, 0, kMaxArrival),
            .gpus = static_cast<int>(Number(kGpus, 0, 100'000, /*is_whole=*/true)),
            .work = Number(kDuration, 0, kMaxSeconds) * Number(kSpeed, 0.01, 100, false, 1),
            .precisions = Precisions(),
            .user = Word(kUser),
            .queue = Word(kQueue),
            .priority = static_cast<int>(Number(kPriority, -1e6, 1e6, /*is_whole=*/true)),
            .time_limit = Number(kLimit, 0, kMaxSeconds),
            .gpu_memory_bytes = static_cast<int64_t>(Number(kMemory, 0, 10'000) * kGiB),
            .by_plain_user = Flag(kPlainUser)};
  }

  const std::string text_;
  const std::string file_name_;
  std::optional<CsvReader> reader_;
  Cells header_;
  Cells row_;
  std::array<std::optional<size_t>, std::size(kColumnNames)> positions_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Trace> ParseTrace(std::string_view bytes, std::string_view file_name) {
  return TraceParser(bytes, file_name).Parse();
}

}  // namespace muster::simulator
