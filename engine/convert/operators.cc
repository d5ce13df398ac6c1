#include "engine/convert/operators.h"

#include "absl/strings/str_cat.h"
#include "engine/convert/settings.h"

namespace bitraster {

absl::StatusOr<std::vector<ListedOperator>> ConvertOperators(
    const google::protobuf::RepeatedPtrField<v1::Operator>& messages) {
  std::vector<ListedOperator> operators;
  for (const v1::Operator& op : messages) {
    const google::protobuf::FieldDescriptor* kind =
        v1::Operator::descriptor()->FindFieldByNumber(op.kind_case());
    OperatorPtr made = ConvertOperator(op);
    if (made == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("operators[", operators.size(), "]: has no kind"));
    }
    operators.push_back({std::string(kind->name()), std::move(made)});
  }
  return operators;
}

std::vector<std::string> OperatorKinds() {
  const google::protobuf::Descriptor& descriptor = *v1::Operator::descriptor();
  std::vector<std::string> kinds(descriptor.field_count());
  for (int i = 0; i < descriptor.field_count(); ++i) kinds[i] = descriptor.field(i)->name();
  return kinds;
}

}  // namespace bitraster
