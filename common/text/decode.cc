#include "common/text/decode.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <algorithm>

#include "absl/strings/str_replace.h"

namespace muster {

DecodedText TextDecoder::Decode(std::string_view block, bool is_last) {
  UErrorCode status = U_ZERO_ERROR;
  if (converter_ == nullptr) {
    int32_t mark = 0;
    // The mark of UTF-7 is "+/v8", with which a base64 secret may start.
    const std::string head(block.substr(0, block.starts_with('+') ? 0 : 4));
    const char* encoding = ucnv_detectUnicodeSignature(head.data(), head.size(), &mark, &status);
    converter_.reset(ucnv_open(encoding != nullptr ? encoding : "UTF-8", &status), ucnv_close);
    ucnv_setToUCallBack(converter_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                        &status);
    block.remove_prefix(mark);
  }
  DecodedText decoded;
  const char* next = block.data();
  std::u16string units(block.size() + 4, 0);
  do {  // Until the end, or the next bad byte.
    char16_t* end = units.data();
    status = U_ZERO_ERROR;
    ucnv_toUnicode(converter_.get(), &end, end + units.size(), &next, block.data() + block.size(),
                   nullptr, is_last, &status);
    icu::UnicodeString(false, units.data(), end - units.data()).toUTF8String(decoded.text);
    if (U_FAILURE(status)) {
      decoded.first_error = std::min(decoded.first_error, decoded.text.size());
      decoded.text += "\uFFFD";
    }
  } while (U_FAILURE(status) && status != U_ILLEGAL_ARGUMENT_ERROR);
  return decoded;
}

std::string WithLineFeeds(std::string_view text) {
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace muster
