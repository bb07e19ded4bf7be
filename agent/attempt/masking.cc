#include "agent/attempt/masking.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/supervisor/output.h"
#include "nlohmann/json.hpp"

namespace muster {
namespace {

// Of the string that starts at `start`: its closing quote, or else the end of its line.
size_t EndOfString(std::string_view lines, size_t start) {
  size_t end = start;
  for (bool is_escaped = false; end < lines.size() && lines[end] != '\n'; ++end) {
    if (lines[end] == '"' && !is_escaped) break;
    is_escaped = lines[end] == '\\' && !is_escaped;
  }
  return end;
}

std::string WithoutKnown(std::string_view text, const std::vector<std::string>& secrets) {
  supervisor::Masker masker(secrets);
  const std::string start = masker.Add(text);
  return start + masker.Flush();
}

bool IsPlainName(std::string_view text) {
  constexpr size_t kLongestName = 20;
  return text.size() <= kLongestName && std::ranges::all_of(text, [](char letter) {
           return absl::ascii_islower(letter) || letter == '_' || letter == '/';
         });
}

// A sentence of Muster's, which may quote the job, keeps its plain words.
std::string WithoutOddWords(std::string_view text) {
  std::vector<std::string_view> words = absl::StrSplit(text, ' ');
  for (std::string_view& word : words) {
    const std::string_view letters = word.substr(0, word.find_last_not_of(",.:;)") + 1);
    if (letters.size() >= supervisor::Masker::kShortestBytes && !IsPlainName(letters.substr(1))) {
      word = "***";
    }
  }
  return absl::StrJoin(words, " ");
}

// For the inside of a JSON string, where escapes may spell a secret in another way.
std::string MaskedJson(const std::string& written, const std::vector<std::string>& secrets) {
  if (written.find('\\') != std::string::npos) {
    const auto value =
        nlohmann::json::parse('"' + written + '"', nullptr, /*allow_exceptions=*/false);
    const std::string text = value.is_string() ? value.get<std::string>() : "";
    if (Masked(text, secrets) != text) return "***";
  }
  return Masked(written, secrets);
}

}  // namespace

std::string Masked(std::string_view text, const std::vector<std::string>& secrets) {
  if (std::ranges::count(secrets, kUnknownSecret) > 0 && !IsPlainName(text)) return "***";
  return WithoutKnown(text, secrets);
}

void MaskReport(const std::vector<std::string>& secrets, v1::AttemptReport& report) {
  if (secrets.empty()) return;
  const auto mask = [&](std::string* text) {
    *text = WithoutKnown(*text, secrets);
    if (std::ranges::count(secrets, kUnknownSecret) > 0) *text = WithoutOddWords(*text);
  };
  for (std::string& warning : *report.mutable_warnings()) mask(&warning);
  mask(report.mutable_storage_error());
  mask(report.mutable_stall());
  mask(report.mutable_activity());
  if (report.has_export_report()) mask(report.mutable_export_report()->mutable_error());
  if (report.has_failure()) mask(report.mutable_failure()->mutable_message());
  if (report.has_cause()) {
    mask(report.mutable_cause()->mutable_message());
    mask(report.mutable_cause()->mutable_output());
  }
  for (v1::CheckpointPart& part : *report.mutable_checkpoints()) {
    mask(part.mutable_error());
    // Its location is the name of a file, and is stored as those are.
    mask(part.mutable_announcement()->mutable_path());
  }
}

std::string MaskedEventLines(std::string lines, const std::vector<std::string>& secrets) {
  if (lines.find('\\') == std::string::npos && Masked(lines, secrets) == lines) return lines;
  for (size_t quote = lines.find('"'); quote != std::string::npos;) {
    const size_t start = quote + 1;
    const size_t end = EndOfString(lines, start);
    const bool is_closed = end < lines.size() && lines[end] == '"';
    const size_t length = end - start + (is_closed ? 1 : 0);
    std::string masked = MaskedJson(lines.substr(start, end - start), secrets);
    masked.resize(std::min(masked.size(), end - start));
    if (is_closed) masked += '"';
    masked.resize(length, ' ');
    std::ranges::copy(masked, lines.begin() + static_cast<ptrdiff_t>(start));
    quote = lines.find('"', start + length);
  }
  return lines;
}

}  // namespace muster
