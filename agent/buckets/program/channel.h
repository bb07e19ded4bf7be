#pragma once

#include <string>
#include <string_view>

#include "absl/synchronization/mutex.h"
#include "agent/buckets/frames.h"

namespace muster::buckets {

// The pipes to the agent, which are this program's standard input and output.
class Channel {
 public:
  // Appends the frame's data to `data`. False once the agent has hung up. For one thread.
  static bool Receive(BucketRequest& request, std::string& data);
  static void AwaitHangUp();

  // Thread-safe.
  void Send(const BucketReply& reply, std::string_view data = "");

 private:
  absl::Mutex mutex_;
};

}  // namespace muster::buckets
