// What the daemons' text and JSON logs have in common. None of it may log.
#pragma once

#include <unistd.h>

#include <streambuf>
#include <string>
#include <string_view>
#include <utility>

namespace muster {

// What does not go out is dropped.
inline void WriteToLog(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(fd, text.data(), text.size()));
    if (written <= 0) return;
    text.remove_prefix(written);
  }
}

// Hands on each line without its end. Unbuffered, so that each thread can gather a line of its own.
template <int kFd, void (*kTake)(int fd, std::string_view line)>
class LogLines final : public std::streambuf {
  int_type overflow(int_type character) override {
    thread_local std::string line;
    if (character == traits_type::eof()) return 0;
    if (character == '\n') {
      kTake(kFd, std::exchange(line, ""));
    } else {
      line += traits_type::to_char_type(character);
    }
    return character;
  }
};

}  // namespace muster
