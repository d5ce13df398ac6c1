// Losses and regularisers. Strings name tensors; the proto file gives each formula.

#ifndef CORE_OPTIMIZE_LOSSES_H_
#define CORE_OPTIMIZE_LOSSES_H_

#include <string>

#include "core/pipeline/operator.h"

namespace bitraster {

struct Penalty {
  enum class Kind : uint8_t { kL2, kL1, kHuber };

  Kind kind = Kind::kL2;
  float delta = 1;
};

struct Comparison {
  std::string values;
  std::string target;
  std::string mask;
};

struct DifferenceLossSettings {
  Comparison comparison;
  Penalty penalty;
  bool is_depth = false;
  LossOutputs outputs;
};

struct IouLossSettings {
  Comparison comparison;
  LossOutputs outputs;
};

struct TotalVariationLossSettings {
  std::string image;
  LossOutputs outputs;
};

struct LaplacianLossSettings {
  std::string values;
  std::string faces;
  LossOutputs outputs;
};

struct EdgeLengthLossSettings {
  std::string vertices;
  std::string faces;
  float length = 0;
  LossOutputs outputs;
};

struct NormalConsistencyLossSettings {
  std::string vertices;
  std::string faces;
  LossOutputs outputs;
};

OperatorPtr MakeOperator(DifferenceLossSettings settings);
OperatorPtr MakeOperator(IouLossSettings settings);
OperatorPtr MakeOperator(TotalVariationLossSettings settings);
OperatorPtr MakeOperator(LaplacianLossSettings settings);
OperatorPtr MakeOperator(EdgeLengthLossSettings settings);
OperatorPtr MakeOperator(NormalConsistencyLossSettings settings);

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_LOSSES_H_
