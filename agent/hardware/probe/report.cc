#include "agent/hardware/probe/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/precision/precision.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr size_t kFewestRounds = 3;
constexpr size_t kMaxTextBytes = 400;

// Null if there is none.
const Json& Member(const Json& object, std::string_view name) {
  static const Json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

std::string Text(const Json& value) {
  if (!value.is_string()) return "";
  return Printable(value.get_ref<const std::string&>().substr(0, kMaxTextBytes));
}

absl::Status Malformed(Precision precision) {
  return absl::InvalidArgumentError(
      absl::StrCat("its report has no usable figures for ", Name(precision)));
}

// One rate for each round; none if the product failed.
absl::StatusOr<std::vector<double>> Rates(const Json& precisions, Precision precision) {
  const Json& list = Member(Member(precisions, Name(precision)), "gflops");
  if (!list.is_array()) return Malformed(precision);
  std::vector<double> rates;
  for (const Json& item : list) {
    const double rate = item.is_number() ? item.get<double>() : 0;
    if (rate < 1e-9 || rate > 1e12) return Malformed(precision);
    rates.push_back(rate);
  }
  return rates;
}

absl::StatusOr<v1::MeasuredPrecision> Summarize(const Json& precisions, Precision precision,
                                                const std::vector<double>& fp32_rates) {
  const Json& entry = Member(precisions, Name(precision));
  const Json& correct = Member(entry, "correct");
  ASSIGN_OR_RETURN(const std::vector<double> rates, Rates(precisions, precision));
  if (!correct.is_boolean()) return Malformed(precision);
  v1::MeasuredPrecision measured;
  measured.set_correct(correct.get<bool>());
  if (!measured.correct()) measured.set_problem(Text(Member(entry, "problem")));
  if (rates.empty() && !measured.correct()) return measured;
  if (rates.size() != fp32_rates.size()) return Malformed(precision);

  std::vector<double> speedups = rates;
  for (size_t round = 0; round < rates.size(); ++round) speedups[round] /= fp32_rates[round];
  measured.set_gflops(std::ranges::max(rates));
  measured.set_lowest_speedup(std::ranges::min(speedups));
  measured.set_highest_speedup(std::ranges::max(speedups));
  return measured;
}

}  // namespace

absl::StatusOr<v1::Measurement> ParseProbeReport(std::string_view json) {
  const Json report = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  const Json& version = Member(report, "version");
  if (!version.is_number_integer()) return absl::InvalidArgumentError("it printed no report");
  if (version.get<int64_t>() != kVersion) {
    return absl::InvalidArgumentError(absl::StrCat("its report has version ",
                                                   version.get<int64_t>(), ", not ", kVersion,
                                                   "; install Muster's programs from one release"));
  }
  v1::Measurement measurement;
  measurement.set_runs(1);
  measurement.set_error(Text(Member(report, "error")));
  if (!measurement.error().empty()) return measurement;

  const Json& precisions = Member(report, "precisions");
  ASSIGN_OR_RETURN(const std::vector<double> fp32_rates, Rates(precisions, Precision::kFp32));
  if (fp32_rates.size() < kFewestRounds) return Malformed(Precision::kFp32);
  for (const Precision precision : kPrecisionsBestFirst) {
    ASSIGN_OR_RETURN((*measurement.mutable_precisions())[Name(precision)],
                     Summarize(precisions, precision, fp32_rates));
  }
  return measurement;
}

}  // namespace muster
