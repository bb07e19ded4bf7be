#include <cmath>

#include "coordinator/web/job_data.h"

namespace muster {
namespace {

constexpr size_t kMaxPoints = 400;
constexpr size_t kMaxMetrics = 24;
constexpr size_t kAttemptsCharted = 10;  // The last ones.

// Keeps the extremes, so that thinning hides no spike.
class Curve {
 public:
  void Add(int64_t step, double value) {
    if (!std::isfinite(value)) {
      ++not_finite_;
      return;
    }
    points_[step >> shift_].Merge({step, 1, value, value, value});
    while (points_.size() > kMaxPoints) {
      ++shift_;
      for (const auto& [index, point] : std::exchange(points_, {}))
        points_[index >> 1].Merge(point);
    }
  }

  void WriteTo(v1::Series& series) const {
    series.set_not_finite(not_finite_);
    for (const auto& [index, point] : points_) {
      series.add_steps(static_cast<double>(point.step));
      series.add_means(point.mean);
      series.add_lows(point.low);
      series.add_highs(point.high);
    }
  }

 private:
  struct Point {
    void Merge(const Point& other) {
      step = std::max(step, other.step);
      count += other.count;
      const double weight = other.count / count;
      mean = mean * (1 - weight) + other.mean * weight;
      low = std::min(low, other.low);
      high = std::max(high, other.high);
    }

    int64_t step = INT64_MIN;
    double count = 0;
    double mean = 0;
    double low = INFINITY;
    double high = -INFINITY;
  };

  int shift_ = 0;
  int not_finite_ = 0;
  std::map<int64_t, Point> points_;  // By step, shifted.
};

}  // namespace

grpc::Status ReadSeries(v1::JobService::Stub& jobs, grpc::ClientContext& call,
                        const v1::ReadMetricsRequest& request, v1::SeriesList& list) {
  std::map<std::string, std::map<int, Curve>> curves;
  const auto reader = jobs.ReadMetrics(&call, request);
  for (v1::ReadMetricsResponse response; reader->Read(&response);) {
    for (const v1::MetricSample& sample : response.samples()) {
      for (const auto& [name, value] : sample.values()) {
        if (curves.size() >= kMaxMetrics && !curves.contains(name) && name != "loss") continue;
        std::map<int, Curve>& by_attempt = curves[name];
        by_attempt[sample.attempt()].Add(sample.step(), value);
        if (by_attempt.size() > kAttemptsCharted) by_attempt.erase(by_attempt.begin());
      }
    }
  }
  for (const auto& [name, by_attempt] : curves) {
    for (const auto& [attempt, curve] : by_attempt) {
      v1::Series& series = *list.add_series();
      series.set_name(name);
      series.set_attempt(attempt);
      curve.WriteTo(series);
    }
  }
  return reader->Finish();
}

}  // namespace muster
