#pragma once

#include <unistd.h>

#include <string>

namespace muster {

// The authorities that this machine trusts; empty if it has none. The defaults of OpenSSL and
// libcurl are paths on the machine that built them.
inline std::string SystemCaFile() {
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(path, R_OK) == 0) return path;
  }
  return "";
}

}  // namespace muster
