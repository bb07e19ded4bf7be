// What happens to a job's output on its way to the log. Standard library only.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

namespace muster::supervisor {

// Replaces secrets with "***" in one stream, wherever its pieces are cut. Each line of a secret is
// looked for by itself, since terminals and loggers change what lies between lines.
class Masker {
 public:
  // Anything shorter would garble ordinary output, and protect nothing.
  static constexpr size_t kShortestBytes = 4;

  explicit Masker(const std::vector<std::string>& secrets);

  // Holds back an ending that may be the start of a secret.
  std::string Add(std::string_view data) { return Take(data, /*holds_back=*/true); }
  // Gives up what is held. If a secret follows after all, the rest of it is still masked.
  std::string Flush() { return Take("", /*holds_back=*/false); }

 private:
  std::string Take(std::string_view data, bool holds_back);
  size_t StartOfOpenEnd(std::string_view text) const;

  std::vector<std::string> patterns_;
  std::string tail_;
  size_t given_ = 0;  // How much of the tail has been returned, as it is or masked.
};

// Appends frames to the log. Past its limit, it keeps only the end of each rank's output for every
// few seconds, so that a flood cannot fill the disk and the last error is still there.
class LogWriter {
 public:
  LogWriter(int fd, int64_t limit_bytes);

  void Write(int rank, std::string_view data);
  // Writes what was kept past the limit, if that is due. Returns whether some is still waiting.
  bool WriteSamples(bool is_last);

  // The errno with which output was first lost; else 0.
  int error() const { return error_; }

 private:
  struct Sample {
    std::string tail;
    int64_t left_out = 0;
  };

  void WriteFrames(int rank, std::string_view data);
  bool Flush();

  int fd_;
  int64_t room_;
  std::map<int, Sample> samples_;
  std::chrono::steady_clock::time_point samples_due_;
  std::string unwritten_;
  int error_ = 0;
};

}  // namespace muster::supervisor
