// The types of the settings that name tensors. Each carries what the proto says of its field: its
// role, its name and its shape (see options.proto), so an operator's Declare need not repeat them.

#ifndef CORE_PIPELINE_TENSOR_FIELD_H_
#define CORE_PIPELINE_TENSOR_FIELD_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace bitraster {

// A string literal as a template argument.
template <size_t kSize>
struct Literal {
  constexpr Literal(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text); }

  char text[kSize];
};

enum class Role : uint8_t { kFloatInput, kIndexInput, kFloatOutput, kIndexOutput };

// The name of a tensor. It is empty if the caller gave none.
template <Role kRole>
struct TensorName : std::string {
  std::string_view field;
  std::string_view pattern;
};

// The same as a member of a struct of settings. It converts from any string, and keeps its own
// field and pattern.
template <Role kRole, Literal kField, Literal kShape>
struct TensorField : TensorName<kRole> {
  TensorField() : TensorField("") {}
  TensorField(const char* name) : TensorField(std::string(name)) {}
  TensorField(std::string name) : TensorName<kRole>{std::move(name), kField.text, kShape.text} {}
};

template <Literal kField, Literal kShape>
using FloatInput = TensorField<Role::kFloatInput, kField, kShape>;
template <Literal kField, Literal kShape>
using IndexInput = TensorField<Role::kIndexInput, kField, kShape>;
template <Literal kField, Literal kShape>
using FloatOutput = TensorField<Role::kFloatOutput, kField, kShape>;
template <Literal kField, Literal kShape>
using IndexOutput = TensorField<Role::kIndexOutput, kField, kShape>;

}  // namespace bitraster

#endif  // CORE_PIPELINE_TENSOR_FIELD_H_
