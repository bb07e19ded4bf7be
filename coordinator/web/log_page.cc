#include <deque>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "coordinator/web/job_data.h"

namespace muster {
namespace {

constexpr size_t kMaxSearchBytes = 200;
constexpr size_t kMaxLines = 2000;
constexpr size_t kMaxLineBytes = 2000;  // A longer line is broken.
// These travel with every query. Any others are shown as they stand.
constexpr int kMaxUnfinishedLines = 128;
constexpr absl::Duration kReadingTime = absl::Seconds(1);

// What a terminal would be left showing of a line that a progress bar keeps redrawing.
std::string_view LastDrawing(std::string_view line) {
  const size_t end = line.find_last_not_of('\r');
  const size_t start = end == std::string_view::npos ? end : line.rfind('\r', end);
  return start == std::string_view::npos ? line : line.substr(start + 1);
}

// Without colours and cursor movements.
std::string PlainText(std::string_view line) {
  while (line.ends_with('\r')) line.remove_suffix(1);
  std::string text;
  for (size_t code = 0; (code = line.find("\033[")) != std::string_view::npos;) {
    text += line.substr(0, code);
    size_t last = code + 2;
    while (last < line.size() && line[last] >= ' ' && line[last] < '@') ++last;
    line.remove_prefix(std::min(last + 1, line.size()));
  }
  return text += line;
}

class LineCollector {
 public:
  explicit LineCollector(const v1::LogQuery& query)
      : search_(absl::AsciiStrToLower(query.search())) {
    for (const v1::LogLine& line : query.cursor().unfinished()) {
      unfinished_[{line.attempt(), line.rank()}] = line.text().substr(0, kMaxLineBytes);
    }
    for (const v1::LogPosition& position : query.cursor().after()) Note(position);
  }

  void Add(const v1::LogChunk& chunk) {
    Note(chunk.position());
    const Source source = {chunk.position().attempt(), chunk.rank()};
    std::string& pending = unfinished_[source];
    const std::string text = pending + chunk.data();
    for (std::string_view rest = text;;) {
      const size_t end = rest.find('\n');
      std::string_view line = LastDrawing(rest.substr(0, end));
      for (; line.size() > kMaxLineBytes; line.remove_prefix(kMaxLineBytes)) {
        Finish(source, line.substr(0, kMaxLineBytes));
      }
      if (end == std::string_view::npos) {
        pending = line;
        return;
      }
      Finish(source, line);
      rest.remove_prefix(end + 1);
    }
  }

  void MoveInto(v1::LogPage& page) {
    v1::LogCursor& cursor = *page.mutable_cursor();
    for (const auto& [source, position] : positions_) *cursor.add_after() = position;
    const int last_attempt = positions_.empty() ? 0 : positions_.rbegin()->first.first;
    for (const auto& [source, text] : unfinished_) {
      if (text.empty()) continue;
      if (source.first == last_attempt && cursor.unfinished_size() < kMaxUnfinishedLines) {
        Fill(*cursor.add_unfinished(), source, text);
      } else {
        Finish(source, text);
      }
    }
    for (const auto& [source, text] : lines_) Fill(*page.add_lines(), source, text);
    page.set_skipped(skipped_);
  }

 private:
  using Source = std::pair<int, int>;  // An attempt, and a rank or a node.

  static void Fill(v1::LogLine& line, Source source, const std::string& text) {
    line.set_attempt(source.first);
    line.set_rank(source.second);
    line.set_text(text);
  }

  void Note(const v1::LogPosition& position) {
    positions_[{position.attempt(), position.node_index()}] = position;
  }

  void Finish(Source source, std::string_view line) {
    std::string text = PlainText(line);
    if (!search_.empty() && absl::AsciiStrToLower(text).find(search_) == std::string::npos) return;
    lines_.emplace_back(source, std::move(text));
    if (lines_.size() <= kMaxLines) return;
    lines_.pop_front();
    ++skipped_;
  }

  const std::string search_;
  std::map<Source, v1::LogPosition> positions_;
  std::map<Source, std::string> unfinished_;
  std::deque<std::pair<Source, std::string>> lines_;
  int skipped_ = 0;
};

}  // namespace

grpc::Status ReadLogPage(v1::JobService::Stub& jobs, grpc::ClientContext& call,
                         const v1::LogQuery& query, v1::LogPage& page) {
  if (query.search().size() > kMaxSearchBytes) {
    return {grpc::INVALID_ARGUMENT, "a search takes at most 200 bytes"};
  }
  v1::ReadLogsRequest request;
  request.set_job(query.job());
  if (query.has_rank()) request.set_rank(query.rank());
  *request.mutable_after() = query.cursor().after();
  LineCollector collector(query);
  const absl::Time deadline = absl::Now() + kReadingTime;
  const auto reader = jobs.ReadLogs(&call, request);
  for (v1::ReadLogsResponse response; reader->Read(&response);) {
    if (page.more()) continue;  // It was on its way.
    for (const v1::LogChunk& chunk : response.chunks()) collector.Add(chunk);
    page.set_more(absl::Now() > deadline);
    if (page.more()) call.TryCancel();
  }
  collector.MoveInto(page);
  const grpc::Status status = reader->Finish();
  return page.more() ? grpc::Status::OK : status;
}

}  // namespace muster
