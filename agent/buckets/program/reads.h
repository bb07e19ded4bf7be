// The requests that read a bucket. proto/muster/store/v1/buckets.proto says what each replies.
#pragma once

#include "agent/buckets/program/connection.h"

namespace muster::buckets {

absl::Status List(Connection& connection, const BucketRequest& request);
absl::Status Head(Connection& connection, const BucketRequest& request);
absl::Status Peek(Connection& connection, const BucketRequest& request);
absl::Status Get(Connection& connection, const BucketRequest& request);

}  // namespace muster::buckets
