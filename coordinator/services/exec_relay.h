// Joins a caller of Exec with the agent that dials back to serve it. Neither holds a thread, and a
// message is read from one only when the last has been written to the other. Thread-safe.
#pragma once

#include <map>

#include "coordinator/engine/engine.h"
#include "grpcpp/grpcpp.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

class ExecRelay {
 public:
  // `engine` must outlive the server, and so must this object.
  explicit ExecRelay(Engine& engine) : engine_(engine) {}

  grpc::ServerBidiReactor<v1::ExecRequest, v1::ExecResponse>* TakeCaller(Credential user);
  grpc::ServerBidiReactor<v1::ServeExecRequest, v1::ServeExecResponse>* TakeAgent(std::string node);

 private:
  class Caller;
  class Agent;

  // Callers wait here until their agent has come. Both outlive any one call, since a timer or the
  // engine may report back later.
  struct Lobby {
    absl::Mutex mutex;  // Guards every call's state too.
    std::map<std::string, Caller*> waiting;
  };

  Engine& engine_;
  const std::shared_ptr<Lobby> lobby_ = std::make_shared<Lobby>();
};

}  // namespace muster
