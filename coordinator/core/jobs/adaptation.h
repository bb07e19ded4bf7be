// Changes a job's precision or launch mode to suit what an attempt has shown of its script.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "muster/v1/job.pb.h"

namespace muster {

// Whether some known hardware could ever run the job.
using CouldRun = absl::FunctionRef<bool(const v1::JobSpec&)>;

// Adds the finding to the spec, and gives both its `action`. If nothing that the job allows would
// suit the script, returns false and leaves the spec as it was.
bool Adapt(v1::JobSpec& spec, v1::Finding& finding, CouldRun could_run);

// What the owner can do about a finding to which the job could not be adapted.
std::string AdviceOn(const v1::JobSpec& spec, const v1::Finding& finding);

// Whether the job would be moved to cards with native bf16, should its script need them.
bool CanMoveToBf16(const v1::JobSpec& spec, CouldRun could_run);

// For a submitted spec that has its defaults: adapts it anew to the findings that it came with,
// and drops those that no longer apply.
void Readapt(v1::JobSpec& spec, const v1::ScriptFindings& inherited, CouldRun could_run);

// Makes a job's spec the one that its owner gave, as far as Muster chose `launch` and `precision`.
void UndoChoices(v1::JobSpec& spec);

// For a resubmitted job: drops what was learnt under settings that the owner has now changed.
void DropStaleFindings(const v1::JobSpec& before, v1::JobSpec& after);

}  // namespace muster
