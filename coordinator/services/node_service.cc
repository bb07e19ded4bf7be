#include "common/rpc/errors.h"
#include "coordinator/services/listing.h"
#include "coordinator/services/services.h"
#include "muster/v1/nodes.grpc.pb.h"

namespace muster {
namespace {

class NodeService final : public v1::NodeService::Service {
 public:
  explicit NodeService(const Backend& backend) : backend_(backend) {}

  grpc::Status ListNodes(grpc::ServerContext* /*call*/, const v1::ListNodesRequest* request,
                         v1::ListNodesResponse* response) override {
    return ToGrpc(backend_.engine.Read(
        [&](EngineState& state) { return muster::ListNodes(state.cluster, *request, *response); }));
  }

  grpc::Status DrainNode(grpc::ServerContext* call, const v1::DrainNodeRequest* request,
                         v1::DrainNodeResponse* response) override {
    return ToGrpc(backend_.Write(*call, [&](EngineState& state, const Credential& caller,
                                            absl::Time now) {
      ASSIGN_OR_RETURN(*response->mutable_node(), state.cluster.nodes().Drain(*request, now));
      state.store.Audit(
          {now, caller.name, request->undrain() ? "node.undrain" : "node.drain", request->node(),
           request->device().empty() ? "" : "GPU " + request->device().substr(0, 128)});
      return absl::OkStatus();
    }));
  }

 private:
  const Backend backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeNodeService(const Backend& backend) {
  return std::make_unique<NodeService>(backend);
}

}  // namespace muster
