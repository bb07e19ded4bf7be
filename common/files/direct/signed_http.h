// Sends signed requests to an object store, over connections that it keeps open. Thread-safe.
//
// It tries again for a few seconds after throttling or a broken connection. After that it is
// UNAVAILABLE. FAILED_PRECONDITION is about just this object or content, and PERMISSION_DENIED is
// any other refusal. No message holds a signature.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace muster {

// The 16 bytes.
std::string Md5Of(std::string_view data);

class SignedHttp {
 public:
  struct Request {
    std::string url;
    std::map<std::string, std::string> headers;
  };
  // Gives some of a body's bytes from `offset` on, which stay valid until the next call. None
  // means that they cannot be read.
  using Body = std::function<std::string_view(int64_t offset)>;

  SignedHttp();
  ~SignedHttp();

  // Exactly these bytes of the object. `length` must not be 0.
  absl::StatusOr<std::string> Get(const Request& request, int64_t offset, int64_t length);
  // Returns the ETag.
  absl::StatusOr<std::string> Put(const Request& request, int64_t size, const Body& body);
  // Makes every call fail soon, now and from now on.
  void Cancel();

  // Whether the store has answered that this failure is the request's fault.
  static bool IsRefusal(const absl::Status& failure);

 private:
  class Pool;

  const std::unique_ptr<Pool> pool_;
};

}  // namespace muster
