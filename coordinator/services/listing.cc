#include "coordinator/services/listing.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/jobs/states.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/core/describe/job_view.h"

namespace muster {
namespace {

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 1000;
constexpr size_t kFullPageBytes = 2 * kMiB;  // Clients take 4 MiB by default.
constexpr int kMaxFilters = 64;
// No index knows a job's queue, and other calls wait for the engine meanwhile.
constexpr int kMaxSkippedPerPage = 1000;

absl::Status InvalidToken() {
  return InvalidRequest("page_token must be the next_page_token of an earlier call to this method");
}

// Where a page starts, and when it is full. A token names the last item of the page before.
class Page {
 public:
  static absl::StatusOr<Page> For(std::string_view list, int size, std::string_view token) {
    if (size < 0) return InvalidRequest("page_size must not be negative");
    Page page;
    page.prefix_ = absl::StrCat(list, ":");
    page.room_ = size == 0 ? kDefaultPageSize : std::min(size, kMaxPageSize);
    if (token.empty()) return page;
    if (!absl::WebSafeBase64Unescape(token, &page.last_) || !page.last_.starts_with(page.prefix_)) {
      return InvalidToken();
    }
    page.last_.erase(0, page.prefix_.size());
    return page;
  }

  const std::string& last() const { return last_; }
  int room() const { return bytes_ < kFullPageBytes ? room_ : 0; }
  std::string NextToken() const { return absl::WebSafeBase64Escape(prefix_ + last_); }

  void Skip(std::string key) {
    last_ = std::move(key);
    if (++skipped_ == kMaxSkippedPerPage) room_ = 0;
  }

  void Add(std::string key, const google::protobuf::MessageLite& item) {
    last_ = std::move(key);
    bytes_ += item.ByteSizeLong();
    --room_;
  }

 private:
  std::string prefix_;
  std::string last_;
  int room_ = 0;
  int skipped_ = 0;
  size_t bytes_ = 0;
};

template <ApiEnum State>
absl::StatusOr<State> ParseState(std::string_view word) {
  if (const State state = FromName<State>(word); state != State::kUnknown) return state;
  return InvalidRequest(absl::StrCat(
      "a state must be ", Alternatives({kApiWords<State>.begin(), kApiWords<State>.end()}),
      ", not ", Quoted(word)));
}

}  // namespace

absl::Status ListJobs(EngineState& state, const Credential& caller,
                      const v1::ListJobsRequest& request, v1::ListJobsResponse& response) {
  ASSIGN_OR_RETURN(Page page, Page::For("jobs", request.page_size(), request.page_token()));
  if (request.tags_size() > kMaxFilters || request.states_size() > kMaxFilters) {
    return InvalidRequest(absl::StrCat("a filter takes at most ", kMaxFilters, " tags or states"));
  }
  JobFilter filter = {.name = request.name(),
                      .tags = {request.tags().begin(), request.tags().end()},
                      .owner = request.owner()};
  if (!page.last().empty() && !absl::SimpleAtoi(page.last(), &filter.before_sequence)) {
    return InvalidToken();
  }
  for (const std::string& name : request.states()) {
    ASSIGN_OR_RETURN(const JobState wanted, ParseState<JobState>(name));
    filter.states.push_back(static_cast<records::JobState>(wanted));
  }
  if (!request.sweep().empty()) {
    ASSIGN_OR_RETURN(filter.sweep_id, state.store.FindSweep(request.sweep(), caller.name));
    if (filter.sweep_id.empty()) return absl::OkStatus();
  }
  JobViewer viewer(state.cluster);
  return state.store.VisitJobs(filter, [&](const JobRecord& stored) {
    if (page.room() == 0) {
      response.set_next_page_token(page.NextToken());
      return false;
    }
    if (!request.queue().empty() && QueueOf(stored.spec()) != request.queue()) {
      page.Skip(absl::StrCat(stored.sequence()));
      return true;
    }
    v1::Job& job = *response.add_jobs() = viewer.Brief(state.Latest(stored));
    HidePrivateParts(caller, stored, job);
    page.Add(absl::StrCat(stored.sequence()), job);
    return true;
  });
}

absl::Status ListAuditEvents(Store& store, const v1::ListAuditEventsRequest& request,
                             v1::ListAuditEventsResponse& response) {
  ASSIGN_OR_RETURN(Page page, Page::For("audit", request.page_size(), request.page_token()));
  int64_t before = INT64_MAX;
  if (!page.last().empty() && !absl::SimpleAtoi(page.last(), &before)) return InvalidToken();
  const auto add = [&](int64_t sequence, const AuditEntry& entry) {
    if (page.room() == 0) return response.set_next_page_token(page.NextToken());
    v1::AuditEvent& event = *response.add_events();
    *event.mutable_time() = ToProto(entry.time);
    event.set_user(entry.user);
    event.set_action(entry.action);
    event.set_subject(entry.subject);
    event.set_detail(entry.detail);
    page.Add(absl::StrCat(sequence), event);
  };
  return store.VisitAudit(request.user(), before, page.room() + 1, add);
}

absl::Status ListNodes(const Cluster& cluster, const v1::ListNodesRequest& request,
                       v1::ListNodesResponse& response) {
  ASSIGN_OR_RETURN(Page page, Page::For("nodes", request.page_size(), request.page_token()));
  if (!request.state().empty()) {
    RETURN_IF_ERROR(ParseState<NodeState>(request.state()).status());
  }
  const auto is_wanted = [&](const v1::Node& node) {
    return (request.state().empty() || node.state() == request.state()) &&
           std::ranges::all_of(request.labels(), [&](const auto& label) {
             const auto found = node.labels().find(label.first);
             return found != node.labels().end() && found->second == label.second;
           });
  };
  for (v1::Node& node : cluster.nodes().List(page.last(), page.room() + 1, is_wanted)) {
    if (page.room() == 0) {
      response.set_next_page_token(page.NextToken());
      break;
    }
    page.Add(node.name(), node);
    *response.add_nodes() = std::move(node);
  }
  return absl::OkStatus();
}

}  // namespace muster
