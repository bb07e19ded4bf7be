// Sorts a table's examples into training and validation rows.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/training/options.h"
#include "trainer/data/dataset/layout.h"
#include "trainer/data/dataset/text_encoder.h"
#include "trainer/data/dataset/token_store.h"

namespace muster {

class Packer {
 public:
  // `store` must outlive this object. A long text is spread over rows; any other example is cut.
  Packer(const TrainerOptions& options, bool are_texts, TokenStore& store);

  void Add(Example example, int64_t line);

  // Writes the remaining rows and the offsets, and tells of examples that were not used whole.
  Layout Finish(std::vector<std::string>& notes);

 private:
  struct Split {
    std::vector<std::vector<Word>> waiting;  // Documents.
    int64_t waiting_tokens = 0;
    int64_t tokens = 0;
    std::vector<int64_t> row_offsets;
  };

  struct Tally {
    void Add(int64_t line);
    int64_t count = 0;
    int64_t first_line = 0;
  };

  bool NextIsHeldOut();
  void Place(const Example& example, Split& split);
  void Flush(Split& split);

  size_t length_;
  bool packs_;
  bool are_texts_;
  double held_out_share_;
  uint64_t seed_;
  TokenStore& store_;
  Split training_;
  Split validation_;
  Example last_;  // Placed one call late, so that Finish can see to it that both splits have one.
  int64_t placed_ = 0;
  int64_t held_out_ = 0;
  uint64_t fingerprint_ = 0;
  Tally blank_, unprompted_, cut_, dropped_;
};

}  // namespace muster
