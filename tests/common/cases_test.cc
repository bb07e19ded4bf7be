// The tables in tests/cases that tests/e2e/test_shared_cases.py reads for the Python SDK.
#include <gtest/gtest.h>
#include <yaml-cpp/yaml.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/files/digest.h"
#include "common/files/tree.h"
#include "common/text/printable.h"
#include "google/protobuf/text_format.h"

namespace muster {
namespace {

YAML::Node CaseTable(std::string_view name) {
  return YAML::LoadFile(absl::StrCat(MUSTER_CASES_FOLDER, "/", name));
}

TEST(SharedCases, NoFileListLeadsOutOfTheFolder) {
  const std::string digest = absl::StrCat("'", DigestOf(""), "'");
  for (const auto& group : CaseTable("file_lists.yaml")) {
    for (const YAML::Node& row : group.second) {
      const std::string entries = absl::StrReplaceAll(row.Scalar(), {{"SUM", digest}});
      v1::FileTree list;
      ASSERT_TRUE(
          google::protobuf::TextFormat::ParseFromString("entries: [" + entries + "]", &list));
      EXPECT_EQ(ToTree(list.entries()).ok(), group.first.Scalar() == "accepted") << row.Scalar();
    }
  }
}

TEST(SharedCases, TextIsMadePrintable) {
  for (const YAML::Node& row : CaseTable("printable.yaml")) {
    std::string text;
    ASSERT_TRUE(absl::CUnescape(row["text"].Scalar(), &text));
    EXPECT_EQ(Printable(text), row["shown"].Scalar());
  }
}

}  // namespace
}  // namespace muster
