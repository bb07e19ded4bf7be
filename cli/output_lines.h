#pragma once

#include <map>
#include <string>

#include "muster/v1/job_service.pb.h"

namespace muster::cli {

// Turns log chunks into text for stdout. A lone rank's bytes pass unchanged. Several ranks get
// whole lines, each with its rank in front.
class OutputLines {
 public:
  explicit OutputLines(bool shows_one_rank) : shows_one_rank_(shows_one_rank) {}

  std::string Add(const v1::LogChunk& chunk);
  // What is still held back for want of a line end.
  std::string Flush();

 private:
  void Emit(int rank, std::string_view text, std::string& out);

  const bool shows_one_rank_;
  int attempt_ = 0;
  int world_size_ = 0;
  std::map<int, std::string> unfinished_;
  int open_line_rank_ = -1;  // Whose line the output stands in the middle of.
  bool is_after_return_ = false;
};

}  // namespace muster::cli
