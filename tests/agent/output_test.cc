#include "agent/supervisor/output.h"

#include <gtest/gtest.h>

#include <random>

namespace muster::supervisor {
namespace {

std::string Masked(const std::vector<std::string>& secrets,
                   const std::vector<std::string>& pieces) {
  Masker masker(secrets);
  std::string out;
  for (const std::string& piece : pieces) out += masker.Add(piece);
  return out + masker.Flush();
}

TEST(Masker, FindsASecretWhereverTheOutputIsCut) {
  const std::string text = "token=hf_secret, hf_sec and hf_secret";
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    EXPECT_EQ(Masked({"hf_secret"}, {text.substr(0, cut), text.substr(cut)}),
              "token=***, hf_sec and ***");
  }
}

TEST(Masker, MasksEachLineAndLeavesShortOnes) {
  EXPECT_EQ(Masked({"{\r\n  key one\r\n}", "1"}, {"{ key one } 1"}), "{ *** } 1");
}

TEST(Masker, MasksTheRestOfASecretWhoseStartWasGivenUp) {
  Masker masker({"hf_secret"});
  EXPECT_EQ(masker.Add("$ h"), "$ ");
  EXPECT_EQ(masker.Flush(), "h");
  EXPECT_EQ(masker.Add("f_secret!"), "***!");
}

// With two letters, secrets overlap each other and themselves all the time.
TEST(Masker, KeepsExactlyTheBytesThatAreInNoSecret) {
  std::mt19937 random(4);  // NOLINT(bugprone-random-generator-seed)
  const auto word = [&](size_t size) {
    std::string text;
    while (text.size() < size) text += "ab"[random() % 2];
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::vector<std::string> secrets = {word(4 + random() % 3), word(4 + random() % 6)};
    std::vector<std::string> pieces;
    std::string text;
    while (text.size() < 60) text += pieces.emplace_back(word(random() % 9));
    std::string kept = text;
    for (const std::string& secret : secrets) {
      for (size_t at = text.find(secret); at != std::string::npos; at = text.find(secret, at + 1)) {
        kept.replace(at, secret.size(), secret.size(), '*');
      }
    }
    std::string masked = Masked(secrets, pieces);
    std::erase(kept, '*');
    std::erase(masked, '*');
    ASSERT_EQ(masked, kept) << "round " << round;
  }
}

}  // namespace
}  // namespace muster::supervisor
