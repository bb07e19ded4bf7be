#include "trainer/text.h"

#include <sys/stat.h>

#include <algorithm>
#include <system_error>

#include "trainer/exit.h"
#include "trainer/files.h"

namespace muster {
namespace {

constexpr size_t kLeastTextBytes = 64;

std::string ReadRegularFile(const std::string& path) {
  if (struct stat status{}; stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw InputError(path + (S_ISDIR(status.st_mode) ? " is a folder" : " is not a regular file") +
                     ": data must name one text file");
  }
  try {
    return ReadFile(path);
  } catch (const std::system_error& error) {
    throw InputError(std::string(error.what()) +
                     ": data must name a text file; a relative path starts at the job's workdir");
  }
}

// The name that iconv has for the text's encoding if that is UTF-16 or UTF-32; else empty.
std::string WideEncoding(std::string_view text) {
  using std::string_view_literals::operator""sv;
  if (text.starts_with("\xFF\xFE\0\0"sv) || text.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "UTF-16";

  // Without a mark, Latin script shows itself by a zero in every other byte.
  text = text.substr(0, 4096);
  size_t zeros[2] = {0, 0};
  for (size_t i = 0; i < text.size(); ++i) zeros[i % 2] += text[i] == '\0' ? 1 : 0;
  if (zeros[0] == 0 && zeros[1] > text.size() / 4) return "UTF-16LE";
  if (zeros[1] == 0 && zeros[0] > text.size() / 4) return "UTF-16BE";
  return "";
}

bool IsBinary(std::string_view text) {
  // Logs hold escapes and backspaces; compressed or random bytes are a tenth other controls.
  const size_t controls = std::ranges::count_if(text, [](unsigned char byte) {
    return byte < '\b' || (byte > '\r' && byte < ' ' && byte != '\x1B');
  });
  return text.find('\0') != std::string_view::npos || controls > text.size() / 20;
}

void Normalize(std::string& text) {
  size_t kept = 0;
  for (size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
}

// The length of the well-formed, printable character that starts `bytes`; 0 if there is none.
size_t PrintableLength(std::string_view bytes) {
  const unsigned char lead = bytes[0];
  if (lead < 0x80) return (lead >= ' ' && lead != 0x7F) || lead == '\n' || lead == '\t' ? 1 : 0;
  if (lead < 0xC0 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (bytes.size() < length) return 0;
  char32_t code = lead & (0x7F >> length);
  for (const unsigned char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  // Below these lie overlong forms and, for two bytes, the C1 controls.
  constexpr char32_t kLeastOfLength[] = {0, 0, 0xA0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kLeastOfLength[length] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

}  // namespace

std::string ReadTrainingText(const std::string& path) {
  std::string text = ReadRegularFile(path);
  if (const std::string encoding = WideEncoding(text); !encoding.empty()) {
    throw InputError(path + " is " + encoding + ", not UTF-8: convert it with `iconv -f " +
                     encoding + " -t UTF-8`");
  }
  if (IsBinary(text)) {
    throw InputError(path + " is binary, not text: unpack it, or export it as plain text");
  }
  Normalize(text);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) {
    throw InputError(path + " is empty or blank: data must name a file with text in it");
  }
  if (text.size() < kLeastTextBytes) {
    throw InputError(path + " is too short to train on: it has " + std::to_string(text.size()) +
                     " bytes and needs at least " + std::to_string(kLeastTextBytes));
  }
  return text;
}

std::string Printable(std::string_view bytes) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string text;
  while (!bytes.empty()) {
    const size_t length = PrintableLength(bytes);
    if (length > 0) {
      text += bytes.substr(0, length);
    } else {
      const unsigned char byte = bytes[0];
      text += {'\\', 'x', kHex[byte >> 4], kHex[byte & 0xF]};
    }
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

}  // namespace muster
