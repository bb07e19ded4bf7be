// The HTTP server and the gRPC service behind it, for one term.
#pragma once

#include <memory>
#include <string>

#include "coordinator/engine/engine.h"
#include "coordinator/monitoring/monitor.h"
#include "coordinator/web/http/server.h"
#include "coordinator/web/options.h"
#include "coordinator/web/sessions.h"

namespace muster {

class Dashboard {
 public:
  // The references must outlive it.
  struct Surroundings {
    Engine& engine;
    Monitor& monitor;
    std::vector<std::string> names;  // The coordinator's; the first is the advertised one.
    std::function<http::KeyPair()> certificate;
  };

  // Takes the port, but answers nothing until Start.
  static absl::StatusOr<std::unique_ptr<Dashboard>> Open(const DashboardOptions& options,
                                                         Surroundings surroundings);
  // The gRPC server must have been shut down, so that no request still waits for it.
  ~Dashboard();

  grpc::Service& service();
  // Once the gRPC server runs.
  void Start(OpenChannelAs open_channel);

 private:
  class Service;

  explicit Dashboard(Surroundings surroundings);
  absl::Status Listen(const DashboardOptions& options);

  Surroundings surroundings_;
  Sessions sessions_;
  std::string url_;  // Empty if it is off.
  bool is_loopback_ = false;
  const std::unique_ptr<Service> service_;
  std::unique_ptr<http::Server> server_;
};

}  // namespace muster
