#include "coordinator/scheduler/simulator/plot.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_format.h"

namespace muster::simulator {
namespace {

constexpr std::string_view kTitle = "Jobs done within a time of their arrival";
constexpr std::pair<double, std::string_view> kTicks[] = {
    {1, "1s"},     {60, "1m"},     {600, "10m"},     {3600, "1h"},    {21600, "6h"},
    {86400, "1d"}, {604800, "7d"}, {2592000, "30d"}, {31536000, "1y"}};

// A logarithmic scale of seconds, from 0 to 1.
class TimeAxis {
 public:
  explicit TimeAxis(std::span<const Outcome> outcomes) {
    for (const Outcome& outcome : outcomes) {
      if (!outcome.completions.empty()) high_ = std::max(high_, outcome.completions.back());
    }
    low_ = high_ > 6000 ? 60 : 1;
  }

  double Position(double seconds) const {
    return std::log(seconds / low_) / std::log(high_ / low_);
  }

  double ShareDone(const Outcome& outcome, double position) const {
    const double seconds = position < 1 ? low_ * std::pow(high_ / low_, position) : high_;
    const auto done = std::ranges::upper_bound(outcome.completions, seconds);
    return static_cast<double>(done - outcome.completions.begin()) / outcome.history.fates.size();
  }

  bool Shows(double seconds) const { return seconds >= low_ && seconds <= high_; }

 private:
  double low_;
  double high_ = 60;
};

}  // namespace

std::string PlotAsText(std::span<const Outcome> outcomes) {
  constexpr int kColumns = 68;
  constexpr int kRows = 13;
  const TimeAxis axis(outcomes);
  std::vector<std::string> rows(kRows, std::string(kColumns, ' '));
  // The first policy is drawn last, so that nothing hides it.
  for (const Outcome& outcome : std::views::reverse(outcomes)) {
    for (int x = 0; x < kColumns; ++x) {
      const double share = axis.ShareDone(outcome, x / (kColumns - 1.0));
      rows[std::lround((1 - share) * (kRows - 1))][x] = Name(outcome.strategy.policy).front();
    }
  }
  std::string text = absl::StrFormat("%s\n", kTitle);
  for (int y = 0; y < kRows; ++y) {
    const int percent = 100 - 100 * y / (kRows - 1);
    rows[y].erase(rows[y].find_last_not_of(' ') + 1);
    absl::StrAppendFormat(&text, "%4s |%s\n", y % 3 == 0 ? absl::StrFormat("%d%%", percent) : "",
                          rows[y]);
  }
  std::string labels;
  for (const auto& [seconds, label] : kTicks) {
    if (!axis.Shows(seconds)) continue;
    const size_t column = std::lround(axis.Position(seconds) * (kColumns - 1));
    if (!labels.empty() && column <= labels.size()) continue;
    labels.resize(column, ' ');
    labels += label;
  }
  return absl::StrFormat("%s     +%s\n      %s\n", text, std::string(kColumns, '-'), labels);
}

std::string PlotAsSvg(std::span<const Outcome> outcomes) {
  constexpr double kLeft = 56;
  constexpr double kTop = 40;
  constexpr double kWidth = 560;
  constexpr double kHeight = 280;
  constexpr std::string_view kColours[] = {"#0072b2", "#d55e00", "#009e73"};
  const TimeAxis axis(outcomes);
  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 350' font-family='sans-serif' "
      "font-size='13'>\n<rect width='640' height='350' fill='white'/>\n";
  const auto label = [&](double x, double y, std::string_view anchor, std::string_view colour,
                         std::string_view words) {
    absl::StrAppendFormat(&svg, "<text x='%.1f' y='%.1f' text-anchor='%s' fill='%s'>%s</text>\n", x,
                          y, anchor, colour, words);
  };
  const auto rule = [&](double x, double y, char direction, double length) {
    absl::StrAppendFormat(&svg, "<path d='M%.1f %.1f%c%g' stroke='#ddd'/>\n", x, y, direction,
                          length);
  };
  label(kLeft, kTop - 16, "start", "black", kTitle);
  for (int percent = 0; percent <= 100; percent += 25) {
    const double y = kTop + kHeight * (100 - percent) / 100;
    rule(kLeft, y, 'h', kWidth);
    label(kLeft - 8, y + 4, "end", "black", absl::StrFormat("%d%%", percent));
  }
  for (const auto& [seconds, words] : kTicks) {
    if (!axis.Shows(seconds)) continue;
    const double x = kLeft + kWidth * axis.Position(seconds);
    rule(x, kTop, 'v', kHeight);
    label(x, kTop + kHeight + 18, "middle", "black", words);
  }
  double legend_y = kTop;
  for (const Outcome& outcome : outcomes) {
    const std::string_view colour = kColours[static_cast<int>(outcome.strategy.policy)];
    absl::StrAppendFormat(&svg, "<polyline fill='none' stroke='%s' stroke-width='2' points='",
                          colour);
    for (int step = 0; step <= 200; ++step) {
      absl::StrAppendFormat(&svg, "%.1f,%.1f ", kLeft + kWidth * step / 200,
                            kTop + kHeight * (1 - axis.ShareDone(outcome, step / 200.0)));
    }
    svg += "'/>\n";
    label(kLeft + 12, legend_y += 20, "start", colour, Name(outcome.strategy.policy));
  }
  return svg + "</svg>\n";
}

}  // namespace muster::simulator
