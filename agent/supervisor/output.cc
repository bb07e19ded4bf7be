#include "agent/supervisor/output.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <sstream>
#include <utility>

#include "common/jobs/log_frame.h"

namespace muster::supervisor {
namespace {

constexpr size_t kSampleBytes = size_t{32} * 1024;
constexpr std::chrono::seconds kSampleInterval(10);

// memmem skips ahead, where std::string::find stops at every equal first letter.
size_t Find(std::string_view text, std::string_view pattern, size_t from) {
  const void* found =
      ::memmem(text.data() + from, text.size() - from, pattern.data(), pattern.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace

Masker::Masker(const std::vector<std::string>& secrets) {
  for (const std::string& secret : secrets) {
    std::istringstream lines(secret);
    for (std::string line; std::getline(lines >> std::ws, line);) {
      line.erase(line.find_last_not_of(" \t\r") + 1);
      if (line.size() >= kShortestBytes) patterns_.push_back(line);
    }
  }
}

size_t Masker::StartOfOpenEnd(std::string_view text) const {
  size_t earliest = text.size();
  for (const std::string& pattern : patterns_) {
    for (size_t i = text.size() - std::min(text.size(), pattern.size() - 1); i < earliest; ++i) {
      if (pattern.starts_with(text.substr(i))) earliest = i;
    }
  }
  return earliest;
}

std::string Masker::Take(std::string_view data, bool holds_back) {
  if (patterns_.empty()) return std::string(data);
  const std::string text = tail_.append(data);
  const size_t open = StartOfOpenEnd(text);
  const size_t end = holds_back ? open : text.size();
  std::vector<std::pair<size_t, size_t>> found;
  for (const std::string& pattern : patterns_) {
    for (size_t at = Find(text, pattern, 0); at < end; at = Find(text, pattern, at + 1)) {
      found.emplace_back(at, at + pattern.size());
    }
  }
  std::ranges::sort(found);
  std::string out;
  for (const auto& [start, stop] : found) {
    if (stop <= given_) continue;
    if (start > given_) out.append(text, given_, start - given_);
    if (start >= given_ || !out.ends_with("***")) out += "***";
    given_ = stop;
  }
  if (given_ < end) out.append(text, given_, end - given_);
  given_ = std::max(given_, end) - open;
  tail_.erase(0, open);
  return out;
}

LogWriter::LogWriter(int fd, int64_t limit_bytes) : fd_(fd), room_(limit_bytes) {
  struct stat info = {};
  if (::fstat(fd, &info) == 0) room_ -= info.st_size;
}

void LogWriter::Write(int rank, std::string_view data) {
  if (room_ > 0) return WriteFrames(rank, data);
  if (samples_.empty()) samples_due_ = std::chrono::steady_clock::now() + kSampleInterval;
  Sample& sample = samples_[rank];
  sample.tail += data;
  const size_t excess = sample.tail.size() - std::min(sample.tail.size(), kSampleBytes);
  sample.tail.erase(0, excess);
  sample.left_out += static_cast<int64_t>(excess);
}

bool LogWriter::WriteSamples(bool is_last) {
  if (samples_.empty()) return false;
  if (!is_last && std::chrono::steady_clock::now() < samples_due_) return true;
  for (const auto& [rank, sample] : std::exchange(samples_, {})) {
    if (sample.left_out > 0) {
      WriteFrames(rank, "\nmuster: " + std::to_string(sample.left_out) +
                            " bytes are left out here, past the agent's --log-limit\n");
    }
    WriteFrames(rank, sample.tail);
  }
  return false;
}

void LogWriter::WriteFrames(int rank, std::string_view data) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  for (size_t start = 0; start < data.size(); start += kMaxLogFrameBytes) {
    const std::string_view piece = data.substr(start, kMaxLogFrameBytes);
    const LogFrameHeader header = {
        .rank = static_cast<uint32_t>(rank),
        .size = static_cast<uint32_t>(piece.size()),
        .unix_micros = std::chrono::duration_cast<std::chrono::microseconds>(now).count()};
    // The rest of a frame that a full disk cut short goes first, or the log could not be read on.
    if (!Flush()) return;
    unwritten_.assign(reinterpret_cast<const char*>(&header), sizeof header).append(piece);
    room_ -= std::ssize(unwritten_);
    Flush();
  }
}

bool LogWriter::Flush() {
  while (!unwritten_.empty()) {
    const ssize_t written = ::write(fd_, unwritten_.data(), unwritten_.size());
    if (written < 0) {
      if (error_ == 0) error_ = errno;
      return false;
    }
    unwritten_.erase(0, written);
  }
  return true;
}

}  // namespace muster::supervisor
