// Sign-in codes and browsers' sessions. They are in memory only, and each stands for the token that
// asked for it, so it can do no more than that token, and no longer. Thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "grpcpp/channel.h"

namespace muster {

// A channel to this coordinator that sends `token` with every call.
using OpenChannelAs = std::function<std::shared_ptr<grpc::Channel>(const std::string& token)>;

class Sessions {
 public:
  static constexpr absl::Duration kCodeLifetime = absl::Minutes(5);
  static constexpr absl::Duration kSessionLifetime = absl::Hours(7 * 24);

  // A request needs both. Browsers send a cookie to every port of its host, where a user's job may
  // be listening; but only the dashboard's own pages can read where it keeps the key.
  struct Keys {
    std::string cookie;
    std::string key;
  };

  std::string NewCode(const std::string& token, absl::Time now);
  // Nothing if the code is unknown, used or too old.
  std::optional<Keys> SignIn(std::string_view code, const OpenChannelAs& open, absl::Time now);
  // Null without such a session.
  std::shared_ptr<grpc::Channel> Find(const Keys& keys, absl::Time now);
  void SignOut(const Keys& keys);

 private:
  struct Entry {
    std::string token;
    absl::Time expires;
    std::shared_ptr<grpc::Channel> channel;  // Of a session; a token's sessions share one.
  };
  // By digest, so that the time a search takes says nothing about the secrets.
  using Entries = absl::flat_hash_map<std::string, Entry>;

  // Drops what has expired, and the token's oldest entry if it has too many.
  static void MakeRoom(Entries& entries, const std::string& token, absl::Time now);

  absl::Mutex mutex_;
  Entries codes_ ABSL_GUARDED_BY(mutex_);
  Entries sessions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
