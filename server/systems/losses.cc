#include "core/optimize/losses.h"

#include "bitraster/v1/losses.pb.h"
#include "server/systems/registration.h"

namespace bitraster {
namespace {

Comparison Convert(const v1::Comparison& m) { return {m.values(), m.target(), m.mask()}; }

template <typename Message>
DifferenceLossSettings ConvertDifference(const Message& m, bool is_depth) {
  return {Convert(m.comparison()),
          {FromEnum<Penalty::Kind>(m.penalty()), m.has_delta() ? m.delta() : 1},
          is_depth,
          OutputsOf(m)};
}
DifferenceLossSettings Convert(const v1::DifferenceLoss& m) { return ConvertDifference(m, false); }
DifferenceLossSettings Convert(const v1::DepthLoss& m) { return ConvertDifference(m, true); }

IouLossSettings Convert(const v1::IouLoss& m) { return {Convert(m.comparison()), OutputsOf(m)}; }

TotalVariationLossSettings Convert(const v1::TotalVariationLoss& m) {
  return {m.image(), OutputsOf(m)};
}

LaplacianLossSettings Convert(const v1::LaplacianLoss& m) {
  return {m.values(), m.faces(), OutputsOf(m)};
}

EdgeLengthLossSettings Convert(const v1::EdgeLengthLoss& m) {
  return {m.vertices(), m.faces(), m.length(), OutputsOf(m)};
}

NormalConsistencyLossSettings Convert(const v1::NormalConsistencyLoss& m) {
  return {m.vertices(), m.faces(), OutputsOf(m)};
}

BR_REGISTER_OPERATORS(kLossesOperators, v1::DifferenceLoss, v1::DepthLoss, v1::IouLoss,
                      v1::TotalVariationLoss, v1::LaplacianLoss, v1::EdgeLengthLoss,
                      v1::NormalConsistencyLoss);

}  // namespace
}  // namespace bitraster
