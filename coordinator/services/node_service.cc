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

 private:
  Engine& engine_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeNodeService(const Backend& backend) {
  return std::make_unique<NodeService>(backend);
}

}  // namespace muster
