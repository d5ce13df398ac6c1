// The steps between a tensor's two forms in a plan for a piece: whole, and the piece's rows.
//
// A boundary passes each term of a gradient on by itself, since adding some of them early would
// round differently from the uncut job.

#ifndef CORE_PIPELINE_BOUNDARIES_H_
#define CORE_PIPELINE_BOUNDARIES_H_

#include "core/pipeline/plan.h"

namespace bitraster {

// The id of the tensor's other form. The first call for a tensor adds the step that makes it.
int FindOtherForm(Plan& plan, int id, int operator_index);

// Call it once the plan is complete. An input that no step reads whole is then given to a run as
// the piece's rows alone, so it need never be on the device whole.
void CutInputs(Plan& plan);

// A copy of `count` rows, which is aligned as any tensor is.
Tensor CopyRows(Device& device, const Tensor& whole, int64_t first, int64_t count);

// Marks an error as saying that a job cannot be cut because it mixes views.
absl::Status AsMixingViews(absl::Status error);
bool IsOfMixingViews(const absl::Status& error);

}  // namespace bitraster

#endif  // CORE_PIPELINE_BOUNDARIES_H_
