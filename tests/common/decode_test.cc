#include "common/text/decode.h"

#include <gtest/gtest.h>

namespace muster {
namespace {

using std::string_view_literals::operator""sv;

constexpr std::string_view kEncodings[] = {
    "a\xC3\xA9\xF0\x9F\x99\x82",
    "\xEF\xBB\xBF\x61\xC3\xA9\xF0\x9F\x99\x82",
    "\xFF\xFE\x61\0\xE9\0\x3D\xD8\x42\xDE"sv,
    "\xFE\xFF\0\x61\0\xE9\xD8\x3D\xDE\x42"sv,
    "\xFF\xFE\0\0\x61\0\0\0\xE9\0\0\0\x42\xF6\x01\0"sv,
    "\0\0\xFE\xFF\0\0\0\x61\0\0\0\xE9\0\x01\xF6\x42"sv,
};

TEST(TextDecoder, GivesOneTextForEveryEncodingWhereverABlockEnds) {
  for (const std::string_view bytes : kEncodings) {
    for (size_t cut = 4; cut <= bytes.size(); ++cut) {
      TextDecoder decoder;
      const DecodedText first = decoder.Decode(bytes.substr(0, cut), false);
      const DecodedText last = decoder.Decode(bytes.substr(cut), true);
      EXPECT_EQ(first.text + last.text, "aé🙂") << testing::PrintToString(bytes) << " at " << cut;
      EXPECT_TRUE(first.is_valid() && last.is_valid());
    }
  }
}

TEST(DecodeText, SaysWhereTheFirstBadByteIsAndGoesOn) {
  const DecodedText latin1 = DecodeText("caf\xE9 cr\xE8me");
  EXPECT_EQ(latin1.text, "caf\uFFFD cr\uFFFDme");
  EXPECT_EQ(latin1.first_error, 3);
  EXPECT_EQ(DecodeText("\xFF\xFE\x61\0\x62"sv).first_error, 1);  // Cut short.
}

TEST(DecodeText, LeavesAsciiAlone) {
  for (const std::string_view text : {""sv, "+/v8base64"sv, "a\0b"sv}) {
    EXPECT_EQ(DecodeText(text).text, text);
    EXPECT_TRUE(DecodeText(text).is_valid());
  }
}

}  // namespace
}  // namespace muster
