#include "agent/diagnosis/error_parser.h"

#include <charconv>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "agent/supervisor/protocol.h"

namespace muster {
namespace {

constexpr std::string_view kHeader = "Traceback (most recent call last):";
constexpr size_t kMessageLines = 40;
constexpr size_t kLastLines = 20;

// Takes the number that `text` starts with.
std::optional<int> TakeNumber(std::string_view& text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

struct Prefixed {
  std::optional<int> rank;
  std::string_view text;
};

// "[rank3]: text". A progress bar may have left its line open in front of a traceback.
Prefixed WithoutPrefix(std::string_view line) {
  const size_t start = line.ends_with(kHeader) ? line.rfind("[rank") : 0;
  std::string_view rest = line.substr(std::min(start, line.size()));
  Prefixed found = {std::nullopt, line};
  // Each process group that a script makes adds it again.
  while (absl::ConsumePrefix(&rest, "[rank")) {
    const std::optional<int> rank = TakeNumber(rest);
    if (!rank || *rank < 0 || !absl::ConsumePrefix(&rest, "]:")) break;
    absl::ConsumePrefix(&rest, " ");
    found = {found.rank.value_or(*rank), rest};
  }
  return found;
}

std::string_view TextOf(const OutputLine& line) { return WithoutPrefix(line.text).text; }

// A data loader's exception quotes its worker's as the "Original".
bool IsHeader(const OutputLine& line) {
  return line.text.ends_with(kHeader) && !absl::StrContains(line.text, "Original Traceback");
}

bool IsLink(std::string_view text) {
  return text.starts_with("During handling of the above exception") ||
         text.starts_with("The above exception was the direct cause");
}

// Python leaves a blank line on each side of a link. Empty at the start of the output.
std::string_view TextBefore(const OutputLines& lines, size_t index) {
  while (index > 0 && TextOf(lines[index - 1]).empty()) --index;
  return index == 0 ? "" : TextOf(lines[index - 1]);
}

std::string Join(const OutputLines& lines, size_t begin, size_t end) {
  std::string text;
  for (size_t i = begin; i < end; ++i) absl::StrAppend(&text, TextOf(lines[i]), "\n");
  return text;
}

// Of the lines that were printed along with the one at `start`.
size_t EndOfMessage(const OutputLines& lines, size_t start) {
  size_t end = start + 1;
  while (end < lines.size() && end - start < kMessageLines && !IsHeader(lines[end]) &&
         lines[end].time - lines[start].time < kSecond && !IsLink(TextOf(lines[end])) &&
         !TextOf(lines[end]).starts_with("Exception ignored")) {
    ++end;
  }
  return end;
}

std::optional<LoggedError> ErrorUnder(const OutputLines& lines, size_t header) {
  for (size_t i = header + 1; i < lines.size() && !IsHeader(lines[i]); ++i) {
    const std::string_view text = TextOf(lines[i]);
    // Frames are indented, and another process may have printed between them.
    const std::string_view type = text.substr(0, text.find(':'));
    const auto is_in_name = [](char c) {
      return absl::ascii_isalnum(c) || absl::StrContains("._<>", c);
    };
    if (type.empty() || !absl::ascii_isgraph(type[0]) || !std::ranges::all_of(type, is_in_name)) {
      continue;
    }
    const size_t end = EndOfMessage(lines, i);
    return LoggedError{std::string(text), Join(lines, i, end),
                       absl::StrCat(kHeader, "\n", Join(lines, header + 1, end))};
  }
  return std::nullopt;
}

bool IsErrorLine(std::string_view text) {
  text = absl::StripLeadingAsciiWhitespace(text);
  const std::string_view first_word = text.substr(0, text.find(' '));
  return absl::EndsWithIgnoreCase(first_word, "error:") || first_word == "what():" ||
         text.starts_with("muster: cannot ") || text.starts_with("muster: error: ");
}

// Of torchrun's table, "  rank      : 3 (local_rank: 1)".
std::optional<int> FieldOfReport(std::string_view line, std::string_view name) {
  if (!absl::ConsumePrefix(&line, "  ") || !absl::ConsumePrefix(&line, name)) return std::nullopt;
  line = absl::StripLeadingAsciiWhitespace(line);
  return absl::ConsumePrefix(&line, ": ") ? TakeNumber(line) : std::nullopt;
}

std::vector<LauncherOutput::Exit> ExitsInReport(const OutputLines& lines, size_t start) {
  std::vector<LauncherOutput::Exit> exits;
  int rank = 0;
  bool is_first_failure = false;
  for (size_t i = start; i < lines.size(); ++i) {
    is_first_failure |= lines[i].text.starts_with("Root Cause (first observed failure)");
    rank = FieldOfReport(lines[i].text, "rank").value_or(rank);
    const std::optional<int> code = FieldOfReport(lines[i].text, "exitcode");
    if (code && rank >= 0 && *code > -NSIG && *code < 256) {
      exits.insert(is_first_failure ? exits.begin() : exits.end(), {rank, *code});
    }
  }
  return exits;
}

// Such as "E0516 10:49:24.165000 10143 torch/distributed/elastic/multiprocessing/api.py:874] ...".
bool IsLaunchersLog(std::string_view line) {
  return absl::StrContains(line, "torch/distributed/") && absl::StrContains(line, "] ") &&
         !line.starts_with(' ');
}

}  // namespace

std::optional<Traceback> LastTraceback(const OutputLines& lines) {
  Traceback found;
  for (size_t i = lines.size(); i-- > 0;) {
    const std::optional<LoggedError> error =
        IsHeader(lines[i]) ? ErrorUnder(lines, i) : std::nullopt;
    if (!error) continue;
    if (found.chain.empty()) {
      found.time = lines[i].time;
      found.is_uncaught = WithoutPrefix(lines[i].text).rank.has_value();
      found.is_last = lines.back().time - found.time < kSecond;
    }
    found.chain.insert(found.chain.begin(), *error);
    const std::string_view before = TextBefore(lines, i);
    if (IsLink(before)) {
      found.chain.front().text.insert(0, absl::StrCat(before, "\n\n"));
    } else if (before.starts_with("Exception ignored") ||
               before.starts_with("Exception in thread")) {
      found.chain.clear();
    } else {
      break;
    }
  }
  return found.chain.empty() ? std::nullopt : std::optional(found);
}

std::optional<LoggedError> LastErrorLine(const OutputLines& lines, int64_t since) {
  // A C++ backtrace may follow it.
  const size_t first = lines.size() - std::min(lines.size(), 2 * kMessageLines);
  for (size_t i = lines.size(); i-- > first;) {
    if (lines[i].time < since) break;
    if (!IsErrorLine(TextOf(lines[i]))) continue;
    std::string_view headline = absl::StripLeadingAsciiWhitespace(TextOf(lines[i]));
    for (const char* lead : {"muster: ", "error: ", "what():  "})
      absl::ConsumePrefix(&headline, lead);
    const size_t end = EndOfMessage(lines, i);
    return LoggedError{std::string(headline), Join(lines, i, end),
                       Join(lines, i - std::min(i, kLastLines / 2), end)};
  }
  return std::nullopt;
}

std::string DeviceAssertIn(const OutputLines& lines) {
  for (const OutputLine& line : lines) {
    // "File.cu:1: kernel: block: [0,0,0], thread: [1,0,0] Assertion `i < n` failed.", or HIP's.
    const bool is_of_device = absl::StrContains(line.text, "], thread: [") ||
                              absl::StrContains(line.text, "Device-side assertion `");
    const size_t start = line.text.find("ssertion `");
    if (is_of_device && start != std::string::npos) return "a" + line.text.substr(start);
  }
  return "";
}

std::optional<FailureNote> FindFailureNote(const OutputLines& lines, int code) {
  const std::string start = absl::StrCat(supervisor::kFailureNote, code, ": ");
  for (size_t i = 0; i < lines.size(); ++i) {
    const size_t at = lines[i].text.find(start);
    if (at != std::string::npos) return FailureNote{i, lines[i].text.substr(at + start.size())};
  }
  return std::nullopt;
}

std::string LastLines(const OutputLines& lines) {
  return Join(lines, lines.size() - std::min(lines.size(), kLastLines), lines.size());
}

LauncherOutput SplitLauncherOutput(const OutputLines& lines) {
  LauncherOutput output;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string& text = lines[i].text;
    const std::optional<int> named = WithoutPrefix(text).rank;
    if (const std::optional<int> rank = named ? named : lines[i].rank) {
      output.by_rank[*rank].push_back(lines[i]);
    } else if (text.starts_with("torch.distributed.elastic.multiprocessing.")) {
      // Its ChildFailedError or SignalException, whose traceback is of no rank.
      while (!output.rest.empty() && !IsHeader(output.rest.back())) output.rest.pop_back();
      if (!output.rest.empty()) output.rest.pop_back();
      output.exits = ExitsInReport(lines, i);
      break;
    } else if (!IsLaunchersLog(text)) {
      output.rest.push_back(lines[i]);
    }
  }
  return output;
}

}  // namespace muster
