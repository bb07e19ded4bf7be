#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace muster::cli {

// One metric as a chart of text, in the same small memory for any number of values.
class Plot {
 public:
  void Add(int64_t step, double value);
  // A heading and the chart, at most `columns` wide, in Braille dots or else in ASCII.
  std::string Render(std::string_view name, int columns, bool may_use_unicode) const;

  // What is known of the values at neighbouring positions.
  struct Span {
    int64_t first;
    int64_t last;
    double low;
    double high;
    long double sum;
    int64_t count;

    void Merge(const Span& other);
  };

 private:
  // Spans of equal width, which doubles whenever there are too many.
  struct Line {
    std::map<int64_t, Span> spans;
    int shift = 0;

    void Add(int64_t position, double value);
  };

  Line by_step_;
  Line by_order_;  // For a job that reports no steps.
  int64_t count_ = 0;
  int64_t not_finite_ = 0;
  double last_ = 0;
};

}  // namespace muster::cli
