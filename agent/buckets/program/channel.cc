#include "agent/buckets/program/channel.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

namespace muster::buckets {
namespace {

bool ReadExactly(char* bytes, size_t size) {
  while (size > 0) {
    const ssize_t got = TEMP_FAILURE_RETRY(::read(STDIN_FILENO, bytes, size));
    if (got <= 0) return false;
    bytes += got;
    size -= got;
  }
  return true;
}

}  // namespace

bool Channel::Receive(BucketRequest& request, std::string& data) {
  FrameSizes sizes;
  if (!ReadExactly(reinterpret_cast<char*>(&sizes), sizeof sizes) ||
      sizes.message > kMaxFrameBytes || sizes.data > kMaxFrameBytes) {
    return false;
  }
  std::string message(sizes.message, '\0');
  const size_t start = data.size();
  data.resize(start + sizes.data);
  return ReadExactly(message.data(), message.size()) && request.ParseFromString(message) &&
         ReadExactly(data.data() + start, sizes.data);
}

void Channel::AwaitHangUp() {
  pollfd input = {.fd = STDIN_FILENO};
  TEMP_FAILURE_RETRY(::poll(&input, 1, -1));
}

// A failed write means that the agent has gone, which AwaitHangUp tells.
void Channel::Send(const BucketReply& reply, std::string_view data) {
  const std::string start = FrameStart(reply, data.size());
  const absl::MutexLock lock(mutex_);
  for (std::string_view rest : {std::string_view(start), data}) {
    while (!rest.empty()) {
      const ssize_t sent = TEMP_FAILURE_RETRY(::write(STDOUT_FILENO, rest.data(), rest.size()));
      if (sent < 0) return;
      rest.remove_prefix(sent);
    }
  }
}

}  // namespace muster::buckets
