#include "common/rpc/errors.h"
#include "coordinator/services/listing.h"
#include "coordinator/services/services.h"
#include "muster/v1/nodes.grpc.pb.h"

namespace muster {
namespace {

class NodeService final : public v1::NodeService::Service {
 public:
  explicit NodeService(const Backend& backend) : engine_(backend.engine) {}

  grpc::Status ListNodes(grpc::ServerContext* /*call*/, const v1::ListNodesRequest* request,
                         v1::ListNodesResponse* response) override {
    return ToGrpc(engine_.Read(
        [&](EngineState& state) { return muster::ListNodes(state.cluster, *request, *response); }));
  }

  grpc::Status DrainNode(grpc::ServerContext* /*call*/, const v1::DrainNodeRequest* request,
                         v1::DrainNodeResponse* response) override {
    return ToGrpc(engine_.Write([&](EngineState& state, absl::Time now) {
      ASSIGN_OR_RETURN(*response->mutable_node(), state.cluster.Drain(*request, now));
      return absl::OkStatus();
    }));
  }

 private:
  Engine& engine_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeNodeService(const Backend& backend) {
  return std::make_unique<NodeService>(backend);
}

}  // namespace muster
