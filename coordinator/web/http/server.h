// A small HTTP server. Only this folder sees cpp-httplib, which is slow to compile.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "common/os/network.h"

namespace muster::http {

using Headers = std::map<std::string, std::string>;

struct Request {
  std::string Header(const std::string& lower_case_name) const {
    const auto found = headers.find(lower_case_name);
    return found != headers.end() ? found->second : "";
  }

  std::string method;  // HEAD arrives as GET.
  std::string path;
  Headers headers;  // A repeated one has its values joined by commas.
  std::string body;
};

struct Response {
  int status = 200;
  std::string content_type = "text/plain; charset=utf-8";
  std::string body;
  Headers headers;
};

// Both as PEM. The certificate may be followed by its chain.
struct KeyPair {
  std::string certificate;
  std::string private_key;
};

class Server {
 public:
  using Handler = std::function<Response(const Request&)>;

  struct Options {
    HostPort address;  // Port 0 takes any free one.
    Headers headers;   // Of every response, the library's own refusals too.
    size_t max_body_bytes = 0;
    std::function<KeyPair()> tls;  // Asked at each handshake. Null for plain HTTP.
  };

  // It answers 503 until it has a handler.
  static absl::StatusOr<std::unique_ptr<Server>> Listen(Options options);
  // Waits for the running handlers, but not for long for slow clients. No callback runs later.
  ~Server();

  // It is called from many threads.
  void SetHandler(Handler handler);
  int port() const { return port_; }

 private:
  struct Shared;

  Server(std::shared_ptr<Shared> shared, int port);

  const std::shared_ptr<Shared> shared_;
  const int port_;
  std::thread thread_;
};

}  // namespace muster::http
