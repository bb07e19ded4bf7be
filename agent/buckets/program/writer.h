#pragma once

#include <list>
#include <string>
#include <vector>

#include "agent/buckets/program/connection.h"

namespace muster::buckets {

// Writes objects, of which each appears whole or not at all. For one thread.
class Writer {
 public:
  // `connection` must outlive this object.
  explicit Writer(Connection& connection) : connection_(connection) {}

  absl::Status Probe(const BucketRequest& request);
  // Takes the object's bytes from the agent, and returns once the last is on its way.
  absl::Status Put(const BucketRequest& request);
  // Waits for all objects. After a failure it deletes their parts, which the store would charge
  // for.
  absl::Status Flush();

 private:
  struct Upload {
    std::string bucket;
    BucketObject object;
    std::string id;
    std::vector<std::string> etags;  // By part.
    int64_t ended_parts = 0;
    bool is_complete = false;
  };

  absl::Status PutWhole(const std::string& bucket, const std::string& key, std::string& content);
  absl::Status Begin(Upload& upload);
  absl::Status PutPart(Upload& upload, int part, std::string& content);
  absl::Status Complete(Upload& upload);
  void Abort(const Upload& upload);
  void Count(int64_t bytes);

  Connection& connection_;
  std::list<Upload> uploads_;
};

}  // namespace muster::buckets
