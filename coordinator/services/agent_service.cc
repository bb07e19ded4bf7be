#include <atomic>

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/names.h"
#include "coordinator/blobs/disk_space.h"
#include "coordinator/core/jobs/attempt.h"
#include "coordinator/core/jobs/buckets.h"
#include "coordinator/core/jobs/job_folder.h"
#include "coordinator/core/nodes/joining.h"
#include "coordinator/services/services.h"
#include "muster/v1/agent_service.grpc.pb.h"

namespace muster {
namespace {

using SyncReactor = grpc::ServerBidiReactor<v1::SyncRequest, v1::SyncResponse>;

// One agent's stream. It holds no thread, and reads the next report only once the engine has taken
// in the last one.
class Session final : public SyncReactor,
                      public AgentLink,
                      public std::enable_shared_from_this<Session> {
 public:
  Session(const Backend& backend, grpc::CallbackServerContext& call, SessionId id)
      : backend_(backend), call_(call), id_(id), agent_(backend.credentials.CallerOf(call)) {}

  SyncReactor* Start() {
    self_ = shared_from_this();
    ReadNext();
    return this;
  }

  void Send(v1::SyncResponse message) override {
    const absl::MutexLock lock(mutex_);
    next_ = std::move(message);  // Each is a whole state, so it replaces any that still waits.
    if (!is_writing_) WriteOrFinish();
  }

  void Close(const absl::Status& why) override {
    const absl::MutexLock lock(mutex_);
    if (closing_) return;
    closing_ = ToGrpc(why);
    // A write to a silent agent would never end.
    is_writing_ ? call_.TryCancel() : WriteOrFinish();
  }

 private:
  void ReadNext() {
    const absl::MutexLock lock(mutex_);
    if (!closing_) StartRead(&report_);
  }

  void WriteOrFinish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    is_writing_ = closing_ || next_;
    if (closing_) return Finish(*closing_);
    if (!next_) return;
    sending_ = *std::exchange(next_, std::nullopt);
    StartWrite(&sending_);
  }

  void OnWriteDone(bool /*ok*/) override {
    const absl::MutexLock lock(mutex_);
    WriteOrFinish();
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Close(absl::OkStatus());
    backend_.engine.Post([this](EngineState& state, absl::Time now) { return Take(state, now); },
                         [self = shared_from_this()](const absl::Status& status) {
                           status.ok() ? self->ReadNext() : self->Close(status);
                         });
  }

  absl::Status Take(EngineState& state, absl::Time now) {
    if (std::exchange(has_greeted_, true)) {
      state.cluster.Report(agent_.name, id_, report_, now);
      return absl::OkStatus();
    }
    if (!backend_.credentials.IsValid(agent_)) {
      return absl::UnavailableError("the node's credential was replaced");
    }
    RETURN_IF_ERROR(state.cluster.Connect(agent_.name, id_, report_, now));
    state.links[id_] = shared_from_this();
    report_ = {};
    return absl::OkStatus();
  }

  void OnCancel() override { Close(absl::CancelledError()); }

  void OnDone() override {
    backend_.engine.Post([self = std::move(self_)](EngineState& state, absl::Time now) {
      state.cluster.nodes().Disconnect(self->agent_.name, self->id_, now);
      state.links.erase(self->id_);
      return absl::OkStatus();
    });
  }

  const Backend backend_;
  grpc::CallbackServerContext& call_;  // Valid until the stream is finished.
  const SessionId id_;
  const Credential agent_;
  std::shared_ptr<Session> self_;
  v1::SyncRequest report_;
  bool has_greeted_ = false;

  absl::Mutex mutex_;
  bool is_writing_ ABSL_GUARDED_BY(mutex_) = false;  // Stays set once the stream is finished.
  v1::SyncResponse sending_ ABSL_GUARDED_BY(mutex_);
  std::optional<v1::SyncResponse> next_ ABSL_GUARDED_BY(mutex_);
  std::optional<grpc::Status> closing_ ABSL_GUARDED_BY(mutex_);
};

// A node's part in a running attempt, for use outside the engine's lock.
struct NodesPart {
  std::string job_id;
  std::string owner;
  int attempt = 0;
  int node_index = 0;
};

class AgentService final
    : public v1::AgentService::WithCallbackMethod_Sync<
          v1::AgentService::WithCallbackMethod_ServeExec<v1::AgentService::Service>> {
 public:
  explicit AgentService(const Backend& backend) : backend_(backend) {}

  grpc::Status Join(grpc::ServerContext* /*call*/, const v1::JoinRequest* request,
                    v1::JoinResponse* /*response*/) override {
    return ToGrpc(backend_.engine.Write(
        [&](EngineState& state, absl::Time now) { return Register(*request, state, now); }));
  }

  SyncReactor* Sync(grpc::CallbackServerContext* call) override {
    return std::make_shared<Session>(backend_, *call, ++last_session_)->Start();
  }

  grpc::Status AppendLog(grpc::ServerContext* call, const v1::AppendLogRequest* request,
                         v1::AppendLogResponse* response) override {
    const absl::StatusOr<NodesPart> part = PartOf(*call, request->attempt_id());
    if (!part.ok()) return ToGrpc(part.status());
    if (auto fetched = backend_.logs.Fetch(part->job_id); !fetched.ok()) return ToGrpc(fetched);
    DiskShares& shares = backend_.shares;
    const auto locate = request->events() ? &LogStore::EventsOf : &LogStore::PathOf;
    const fs::path log = (backend_.logs.*locate)(part->job_id, part->attempt, part->node_index);
    const int64_t size_before = FileSize(log);
    if (request->offset() > size_before - std::ssize(request->data())) {
      const absl::Status room = shares.CheckJobsLog(part->owner);
      if (!room.ok()) return ToGrpc(shares.NoteIfDiskFull(part->job_id, room));
    }
    const absl::StatusOr<int64_t> size =
        backend_.logs.Append(log, request->offset(), request->data());
    if (size.ok()) shares.usage().NoteLog({part->owner, part->job_id}, *size - size_before);
    if (!request->events()) backend_.signals.LogGrew(part->job_id);
    response->set_size_bytes(size.value_or(0));
    return ToGrpc(shares.NoteIfDiskFull(part->job_id, WithDiskFull(size.status())));
  }

  grpc::Status GetSupplies(grpc::ServerContext* call, const v1::GetSuppliesRequest* request,
                           v1::GetSuppliesResponse* response) override {
    const absl::StatusOr<NodesPart> part = PartOf(*call, request->attempt_id());
    if (!part.ok()) return ToGrpc(part.status());
    response->set_sealing_key(backend_.vault.KeyOfAttempt(request->attempt_id()));
    if (request->only_key()) return grpc::Status::OK;
    return ToGrpc(WithDiskFull(Supply(part->job_id, request->for_export(), *response)));
  }

  grpc::Status DeliverFiles(grpc::ServerContext* call, const v1::DeliverFilesRequest* request,
                            v1::DeliverFilesResponse* response) override {
    return ToGrpc(TakeDelivery(backend_.credentials.CallerOf(*call).name, *request, *response));
  }

  grpc::ServerBidiReactor<v1::ServeExecRequest, v1::ServeExecResponse>* ServeExec(
      grpc::CallbackServerContext* call) override {
    return backend_.execs.TakeAgent(backend_.credentials.CallerOf(*call).name);
  }

 private:
  absl::StatusOr<NodesPart> PartOf(const grpc::ServerContext& call,
                                   const std::string& attempt_id) const {
    const std::string node = backend_.credentials.CallerOf(call).name;
    return backend_.engine.Read([&](EngineState& state) -> absl::StatusOr<NodesPart> {
      if (const LiveNode::Part* part = state.cluster.nodes().FindPart(node, attempt_id)) {
        const JobRecord& job = *part->job;
        return NodesPart{job.id(), job.owner(), job.attempts_size(), part->node_index};
      }
      return ApiError(v1::ERROR_REASON_ATTEMPT_NOT_FOUND,
                      "the attempt is over, or is not on this node");
    });
  }

  absl::Status TakeDelivery(const std::string& node, const v1::DeliverFilesRequest& request,
                            v1::DeliverFilesResponse& response) const {
    const std::string& tree = request.folder_tree();
    if (!tree.empty() && !IsDigest(tree)) return InvalidRequest("the tree is no digest");
    if (!tree.empty()) RETURN_IF_ERROR(backend_.blobs.ClaimTree(tree));
    // Of two changes to an ended job in one commit, the second might not see the first.
    const absl::MutexLock lock(delivery_mutex_);
    std::string changed_job;
    const auto take = [&](EngineState& state, absl::Time /*now*/) {
      if (state.cluster.nodes().FindPart(node, request.attempt_id())) {
        return absl::UnavailableError("the attempt is still under way");
      }
      absl::StatusOr<JobRecord> job = state.FindJob(JobOfAttempt(request.attempt_id()));
      if (!job.ok()) return absl::IsNotFound(job.status()) ? absl::OkStatus() : job.status();
      PartRecord* part = FindPartToDeliver(*job, request.attempt_id(), node);
      if (part == nullptr) return absl::OkStatus();
      if (!tree.empty()) {
        part->set_folder_tree(tree);
        part->clear_has_unstored_files();
        changed_job = job->id();
        state.Amend(*job);
      }
      response.set_is_wanted(LacksFiles(*part));
      response.set_is_stored(!response.is_wanted());
      // A folder of release 0.1.0 is sent even if it is not wanted.
      const absl::Duration patience = response.is_wanted() ? kClaimLifetime : absl::Hours(1);
      BlobClaims& claims = backend_.blobs.claims();
      tree.empty() ? claims.BeginDelivery(node, patience) : claims.EndDelivery(node);
      return absl::OkStatus();
    };
    const auto tell_collector = [&](EngineState& state, JobViewer& /*viewer*/) {
      if (changed_job.empty()) return absl::OkStatus();
      backend_.after_files.Forget();
      // As the commit has left it, which may have changed it further.
      const absl::StatusOr<JobRecord> job = state.FindJob(changed_job);
      job.ok() ? backend_.changes.NoteDelivered(*job) : backend_.changes.AskForRecount();
      return absl::OkStatus();
    };
    return backend_.engine.Write(take, tell_collector);
  }

  // A later user of the same name may have set secrets of the same names.
  absl::Status CheckOwnerIsStillThere(const JobRecord& job) const {
    const auto owns = [&](const Credential& c) {
      return c.role != Role::kAgent && IsOwner(c, job);
    };
    if (job.owner() == kAdminName || !backend_.credentials.Select(owns).empty()) {
      return absl::OkStatus();
    }
    return ApiError(v1::ERROR_REASON_SECRET_NOT_FOUND,
                    "the job's secrets were deleted when its owner was removed");
  }

  absl::Status Supply(const std::string& job_id, bool for_export,
                      v1::GetSuppliesResponse& supplies) const {
    ASSIGN_OR_RETURN(const JobRecord job, backend_.FindJob(job_id));
    if (!job.spec().secrets().empty()) RETURN_IF_ERROR(CheckOwnerIsStillThere(job));
    for (const std::string& name : job.spec().secrets()) {
      ASSIGN_OR_RETURN((*supplies.mutable_secrets())[name],
                       backend_.engine.Read([&](EngineState& state) {
                         return RevealSecret(state.store, backend_.vault, job.owner(), name);
                       }));
    }
    if (for_export && !IsExporting(LastAttempt(job))) {
      return InvalidRequest("the job's results are not being exported");
    }
    AfterFiles& files = backend_.after_files;
    ASSIGN_OR_RETURN(const auto given, for_export ? files.ResultsOf(job_id) : files.Of(job));
    for (const AfterFiles::Listing& listing : given->listings) {
      (for_export ? *supplies.mutable_results_tree()
                  : (*supplies.mutable_after_trees())[listing.folder]) = listing.digest;
      backend_.blobs.claims().AddForClient({listing.digest});
      ASSIGN_OR_RETURN(const BlobPlace::Found found, backend_.blobs.Touch({&listing.digest, 1}));
      if (found.front()) continue;
      v1::BlobChunk whole;
      whole.set_digest(listing.digest);
      whole.set_data(listing.bytes);
      whole.set_last(true);
      BlobUpload upload(backend_.blobs);
      RETURN_IF_ERROR(upload.Accept(whole));
      RETURN_IF_ERROR(upload.Finish());
    }
    return absl::OkStatus();
  }

  absl::Status Register(const v1::JoinRequest& request, EngineState& state, absl::Time now) const {
    const std::optional<Credential> known = backend_.credentials.Find(request.token());
    if (known && known->role == Role::kAgent && known->name == request.name()) {
      return absl::OkStatus();
    }
    if (!IsValidName(request.name())) {
      return InvalidRequest(absl::StrCat("a node's name must be ", kNameRule));
    }
    if (known || !HasTokenLength(request.token())) {
      return InvalidRequest("a node needs a token of its own, of 32 to 256 bytes");
    }
    const auto holds_name = [&](const Credential& c) {
      return c.role == Role::kAgent && c.name == request.name();
    };
    const bool is_held = !backend_.credentials.Select(holds_name).empty();
    RETURN_IF_ERROR(CheckJoin(request, state.cluster.nodes().Find(request.name()), is_held,
                              state.cluster.options()));
    const Credential added = {DigestOf(request.token()), Role::kAgent, request.name()};
    // An expired token is still in the store.
    if (backend_.credentials.FindAny(request.token())) return InvalidRequest("the token is in use");
    backend_.credentials.Remove(holds_name, state.store);
    backend_.credentials.Add(added, state.store);
    state.store.Audit(
        {now, kJoinName, "node.join", added.name, is_held ? "in place of an earlier agent" : ""});
    return absl::OkStatus();
  }

  const Backend backend_;
  std::atomic<SessionId> last_session_ = 0;
  mutable absl::Mutex delivery_mutex_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAgentService(const Backend& backend) {
  return std::make_unique<AgentService>(backend);
}

}  // namespace muster
