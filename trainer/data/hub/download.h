// Brings one file into the cache.
#pragma once

#include <cstdint>
#include <string>

#include "trainer/data/hub/cache.h"
#include "trainer/data/hub/http.h"

namespace muster {

struct RemoteFile {
  std::string name;
  std::string path;  // From after the endpoint.
  std::string etag;  // Names the blob. With 40 or 64 hex digits it is also the file's hash.
  int64_t size = 0;
};

// Returns once the blob is there, whole and verified, whichever process fetched it. Goes on from
// where an earlier download stopped. Throws HubUnreachable, InputError or std::system_error.
void Download(HttpClient& http, const RepositoryCache& cache, const RemoteFile& file);

}  // namespace muster
