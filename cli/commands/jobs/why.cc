#include "cli/parser/flags.h"

namespace muster::cli {
namespace {

struct WhyArguments {
  std::string job;
  Format format = Format::kText;
};

Result Why(const WhyArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
  const bool in_words = arguments.format == Format::kText;
  ASSIGN_OR_RETURN(const v1::ExplainJobResponse why,
                   client.Explain(job.id(), in_words ? std::optional(ThisUser()) : std::nullopt));
  return in_words ? Print(why.printout()) : Print(ToJson(why));
}

}  // namespace

Command WhyCommand() {
  const auto to = std::make_shared<WhyArguments>();
  return {.name = "why",
          .summary = "Say why a job is waiting",
          .details =
              "It counts the cluster's devices by what stands in the way. Where they apply, it "
              "adds the job's place in line, the jobs that it preempts, an estimated start, and "
              "the mildest change that would start it now.",
          .example = "muster why train",
          .parameters = {JobWord(to->job, Completion::kJobs), OutputFlag(to->format)},
          .run = Bind(Why, to)};
}

}  // namespace muster::cli
