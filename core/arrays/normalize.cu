// Scales vectors to unit length.

#include "core/arrays/row_map.h"
#include "core/arrays/settings.h"

namespace bitraster {
namespace {

struct UnitFormula {
  static constexpr int kOutputCount = 3;
  static constexpr const char* kDomain = "";

  BR_HD bool operator()(const RowArguments& arguments, Dual* outputs) const {
    const Dual3 unit = Unit(arguments.Vector(0));
    for (int i = 0; i < 3; ++i) outputs[i] = unit[i];
    return true;
  }
};

}  // namespace

OperatorPtr MakeOperator(const NormalizeSettings& settings) {
  return MakeRowMap(UnitFormula{}, {RowInput::Of(settings.vectors)},
                    RowOutput::Of(settings.output));
}

}  // namespace bitraster
