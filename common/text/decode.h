// Turns the bytes of a user's file into UTF-8. ICU reads the byte-order mark, if there is one, and
// converts; a file without a mark is UTF-8.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct UConverter;

namespace muster {

struct DecodedText {
  std::string text;  // Valid UTF-8 without the mark. Bytes that are no character became U+FFFD.
  size_t first_error = std::string::npos;  // In `text`.

  bool is_valid() const { return first_error == std::string::npos; }
};

// For a file that is read in blocks, which may end inside a character.
class TextDecoder {
 public:
  DecodedText Decode(std::string_view block, bool is_last);

 private:
  std::shared_ptr<UConverter> converter_;
};

inline DecodedText DecodeText(std::string_view bytes) { return TextDecoder().Decode(bytes, true); }

// With "\n" for each line end of Windows or of the old Mac OS.
std::string WithLineFeeds(std::string_view text);

}  // namespace muster
