// Every call passes the gate before any handler sees it.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "coordinator/core/options.h"
#include "coordinator/security/credentials.h"
#include "coordinator/store/lease.h"
#include "grpcpp/security/auth_metadata_processor.h"
#include "grpcpp/support/server_interceptor.h"

namespace muster {

// Thread-safe. It must outlive the server, as its arguments must outlive it.
class Gate {
 public:
  // It lets no call through without the lease.
  Gate(const Credentials& credentials, Lease& lease, const UserLimits& limits)
      : credentials_(credentials), lease_(lease), limits_(limits) {}

  // The server needs both: the first admits calls, and the second keeps track of streams.
  std::shared_ptr<grpc::AuthMetadataProcessor> MakeProcessor();
  std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> MakeInterceptors();

  // Cancels the streams whose tokens have been revoked or have expired.
  void EndInvalidStreams();
  // Stops watching a stream.
  void Closed(grpc::ServerContextBase* call);

  void SetLimits(const UserLimits& limits);
  UserLimits limits() const;

 private:
  class Processor;
  class StreamWatch;
  class Interceptors;

  // Of one user or viewer.
  struct Load {
    // When the calls so far would have been made, at the allowed rate.
    std::chrono::steady_clock::time_point paid_until;
    int streams = 0;
  };

  grpc::Status Admit(const CallMetadata& metadata);
  // `per_call` of these count as one call.
  grpc::Status Charge(const std::string& user, int per_call);
  // False if the stream must end at once.
  bool Opened(grpc::ServerContextBase* call);

  const Credentials& credentials_;
  Lease& lease_;
  mutable absl::Mutex mutex_;
  UserLimits limits_ ABSL_GUARDED_BY(mutex_);
  int64_t seen_revocations_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time next_expiry_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();  // Of a stream's token.
  absl::flat_hash_map<std::string, Load> loads_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<grpc::ServerContextBase*, Credential> streams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
