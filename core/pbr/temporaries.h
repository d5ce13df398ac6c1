// Adds a general operator to a composition, and returns the name of its output.

#ifndef CORE_PBR_TEMPORARIES_H_
#define CORE_PBR_TEMPORARIES_H_

#include <string>

#include "core/arrays/settings.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

// The output is a temporary, unless the settings name it.
template <typename Settings>
std::string AddStep(Declaration& plan, Settings settings) {
  if (settings.output.empty()) settings.output = plan.Temporary("step");
  plan.Add(MakeOperator(settings));
  return settings.output;
}

inline std::string AddProductOf(Declaration& plan, const std::string& a, const std::string& b) {
  return AddStep(plan, ElementwiseSettings{ElementwiseFunction::kMultiply, {{a}, {b}}});
}

// The first axis stays, and `shape` is that of the others.
inline std::string AddReshape(Declaration& plan, const std::string& values, const Shape& shape,
                              const std::string& output = {}) {
  return AddStep(
      plan, ReshapeSettings{.values = values, .kept_axes = 1, .shape = shape, .output = output});
}

}  // namespace bitraster

#endif  // CORE_PBR_TEMPORARIES_H_
