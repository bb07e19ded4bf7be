#include "cli/views/plot.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/terminal/terminal.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxSpans = 1024;
constexpr int kRows = 11;
constexpr int kMaxColumns = 200;

// Dots, counted from the bottom left. A Braille character has 2 by 4 of them.
class Canvas {
 public:
  Canvas(int columns, bool is_braille)
      : columns_(columns),
        dots_across_(is_braille ? 2 : 1),
        dots_down_(is_braille ? 4 : 1),
        cells_(kRows * columns) {}

  int width() const { return columns_ * dots_across_; }
  int height() const { return kRows * dots_down_; }

  void DrawLine(int from_x, int from_y, int to_x, int to_y) {
    constexpr uint8_t kBits[2][4] = {{0x40, 0x04, 0x02, 0x01}, {0x80, 0x20, 0x10, 0x08}};
    const int steps = std::max({std::abs(to_x - from_x), std::abs(to_y - from_y), 1});
    for (int i = 0; i <= steps; ++i) {
      const double share = static_cast<double>(i) / steps;
      const int x = static_cast<int>(std::lround(std::lerp(from_x, to_x, share)));
      const int y = static_cast<int>(std::lround(std::lerp(from_y, to_y, share)));
      cells_[y / dots_down_ * columns_ + x / dots_across_] |=
          kBits[x % dots_across_][y % dots_down_];
    }
  }

  std::string Row(int row) const {
    std::string text;
    for (int column = 0; column < columns_; ++column) {
      const uint8_t dots = cells_[row * columns_ + column];
      if (dots == 0 || dots_down_ == 1) {
        text += dots == 0 ? ' ' : '*';
      } else {  // U+2800 plus the dots.
        text +=
            {'\xE2', static_cast<char>(0xA0 | dots >> 6), static_cast<char>(0x80 | (dots & 0x3F))};
      }
    }
    return text.erase(text.find_last_not_of(' ') + 1);
  }

 private:
  const int columns_;
  const int dots_across_;
  const int dots_down_;
  std::vector<uint8_t> cells_;
};

// In long double, where the distance between any two doubles is finite.
int Scaled(long double value, long double low, long double high, int dots) {
  const long double share = high > low ? (value - low) / (high - low) : 0.5L;
  return std::clamp(static_cast<int>(std::lround(share * (dots - 1))), 0, dots - 1);
}

Plot::Span WholeOf(const std::map<int64_t, Plot::Span>& spans) {
  Plot::Span whole = spans.begin()->second;
  std::for_each(std::next(spans.begin()), spans.end(),
                [&](auto& span) { whole.Merge(span.second); });
  return whole;
}

// Each span's whole range is drawn, so that one bad step among a million still shows.
void Draw(const std::map<int64_t, Plot::Span>& spans, const Plot::Span& whole, Canvas& canvas) {
  const auto y_of = [&](long double value) {
    return Scaled(value, whole.low, whole.high, canvas.height());
  };
  std::optional<std::pair<int, int>> previous;
  for (const auto& [key, span] : spans) {
    const long double middle = (static_cast<long double>(span.first) + span.last) / 2;
    const int x = Scaled(middle, whole.first, whole.last, canvas.width());
    const int y = y_of(span.sum / span.count);
    canvas.DrawLine(x, y_of(span.low), x, y_of(span.high));
    if (previous) canvas.DrawLine(previous->first, previous->second, x, y);
    previous = {x, y};
  }
}

std::string Short(double value) { return absl::StrFormat("%.5g", value); }

}  // namespace

void Plot::Span::Merge(const Span& other) {
  first = std::min(first, other.first);
  last = std::max(last, other.last);
  low = std::min(low, other.low);
  high = std::max(high, other.high);
  sum += other.sum;
  count += other.count;
}

void Plot::Line::Add(int64_t position, double value) {
  const auto put = [this](const Span& span) {
    const auto [entry, is_new] = spans.try_emplace(span.first >> shift, span);
    if (!is_new) entry->second.Merge(span);
  };
  put({position, position, value, value, value, 1});
  while (spans.size() > kMaxSpans) {
    ++shift;
    for (const auto& [key, span] : std::exchange(spans, {})) put(span);
  }
}

void Plot::Add(int64_t step, double value) {
  ++count_;
  last_ = value;
  if (!std::isfinite(value)) {
    ++not_finite_;
    return;
  }
  by_step_.Add(step, value);
  by_order_.Add(count_, value);
}

std::string Plot::Render(std::string_view name, int columns, bool may_use_unicode) const {
  std::string text = absl::StrCat(Paint(Printable(name), v1::STYLE_HEADING, STDOUT_FILENO),
                                  ": last ", Short(last_), ", ", Count(count_, "value"));
  if (not_finite_ > 0) {
    text += ", " + Paint(absl::StrCat(not_finite_, " not finite"), v1::STYLE_BAD, STDOUT_FILENO);
  }
  text += '\n';
  if (count_ - not_finite_ < 2) return text;
  const Span steps = WholeOf(by_step_.spans);
  const bool has_steps = steps.first < steps.last;
  const Line& line = has_steps ? by_step_ : by_order_;
  const Span whole = WholeOf(line.spans);

  std::vector<std::string> labels(kRows);
  labels[kRows / 2] = Short(std::midpoint(whole.low, whole.high));
  if (whole.low < whole.high) {
    labels.front() = Short(whole.low);
    labels.back() = Short(whole.high);
  }
  const int margin = static_cast<int>(std::ranges::max(labels, {}, &std::string::size).size());
  const int width = std::max(std::min(columns, kMaxColumns) - margin - 3, 10);
  Canvas canvas(width, may_use_unicode);
  Draw(line.spans, whole, canvas);
  for (int row = kRows - 1; row >= 0; --row) {
    const char* axis = !may_use_unicode ? "|" : labels[row].empty() ? "│" : "┤";
    absl::StrAppendFormat(&text, "%*s %s%s\n", margin, labels[row], axis, canvas.Row(row));
  }
  absl::StrAppendFormat(&text, "%*s %s", margin, "", may_use_unicode ? "└" : "+");
  for (int i = 0; i < width; ++i) text += may_use_unicode ? "─" : "-";
  const std::string start = absl::StrCat(has_steps ? "step " : "value ", whole.first, " ");
  absl::StrAppendFormat(&text, "\n%*s  %s%*d\n", margin, "", start,
                        std::max(width - static_cast<int>(start.size()), 0), whole.last);
  return text;
}

}  // namespace muster::cli
