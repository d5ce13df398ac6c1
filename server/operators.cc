#include "server/operators.h"

#include "core/camera/poses.h"
#include "core/camera/transform.h"
#include "core/device/status_macros.h"
#include "core/mesh/operators.h"
#include "core/optimize/losses.h"
#include "core/pipeline/arrays.h"

namespace bitraster {
namespace {

namespace protobuf = google::protobuf;

Camera Convert(const v1::Camera& m) {
  return {.height = m.height(),
          .width = m.width(),
          .projection = FromEnum<Projection>(m.projection()),
          .near = m.near(),
          .far = m.far(),
          .intrinsics = m.intrinsics(),
          .pose = m.pose()};
}

MeshView Convert(const v1::MeshView& m) { return {m.vertices(), m.faces(), Convert(m.camera())}; }

Attribute Convert(const v1::Attribute& m) {
  return {m.values(), FromEnum<Attribute::Layout>(m.layout()), m.indices()};
}

RasterOptions Convert(const v1::RasterOptions& m) {
  RasterOptions options{
      .cull = FromEnum<Cull>(m.cull()), .screen_affine = m.screen_affine(), .peel = m.peel()};
  if (m.has_subpixel_bits()) options.subpixel_bits = m.subpixel_bits();
  return options;
}

SoftMaskOptions Convert(const v1::SoftMaskOptions& m) {
  SoftMaskOptions options{.max_faces = m.max_faces()};
  if (m.has_sharpness()) options.sharpness = m.sharpness();
  if (m.has_reach()) options.reach = m.reach();
  return options;
}

SilhouetteOptions Convert(const v1::SilhouetteOptions& m) {
  return {FromEnum<SilhouetteOptions::Method>(m.method()), m.own_face_only(), Convert(m.soft())};
}

TextureMap Convert(const v1::TextureMap& m) {
  return {m.texels(), FromEnum<TextureMap::Filter>(m.filter()),
          FromEnum<TextureMap::Boundary>(m.boundary()), m.usage()};
}

Lighting Convert(const v1::Lighting& m) {
  return {.ambient = m.ambient(),
          .directions = m.directions(),
          .colors = m.colors(),
          .specular = m.specular(),
          .shininess = m.shininess(),
          .harmonics = m.harmonics(),
          .two_sided = m.two_sided()};
}

ImageAndOutput Convert(const v1::ImageAndOutput& m) { return {m.image(), m.output()}; }

ConcatenateSettings::Part Convert(const v1::Concatenate::Part& m) {
  return {m.tensor(), m.has_copies() ? m.copies() : 1};
}

template <typename Message>
auto Convert(const protobuf::RepeatedPtrField<Message>& messages) {
  std::vector<decltype(Convert(messages[0]))> converted;
  converted.reserve(messages.size());
  for (const Message& message : messages) converted.push_back(Convert(message));
  return converted;
}

ConcatenateSettings Convert(const v1::Concatenate& m) {
  ConcatenateSettings settings{.parts = Convert(m.parts()), .output = m.output()};
  if (m.has_axis()) settings.axis = m.axis();
  return settings;
}

NormalizeSettings Convert(const v1::Normalize& m) { return {m.vectors(), m.output()}; }

LookAtSettings Convert(const v1::LookAt& m) { return {m.eye(), m.target(), m.up(), m.pose()}; }

OrbitSettings Convert(const v1::Orbit& m) {
  return {m.target(), m.distance(), m.azimuth(), m.elevation(), m.pose()};
}

FieldOfViewSettings Convert(const v1::FieldOfView& m) {
  return {m.degrees(), m.height(), m.width(), m.intrinsics()};
}

PoseSettings Convert(const v1::Pose& m) {
  return {m.rotation(), m.translation(), m.scale(), m.matrix()};
}

TransformSettings Convert(const v1::Transform& m) {
  return {m.points(), m.matrix(), m.instanced(), m.output()};
}

RenderMeshSettings Convert(const v1::RenderMesh& m) {
  return {.mesh = Convert(m.mesh()),
          .raster = Convert(m.raster()),
          .silhouette = Convert(m.silhouette()),
          .attributes = Convert(m.attributes()),
          .uv = Convert(m.uv()),
          .textures = Convert(m.textures()),
          .face_materials = m.face_materials(),
          .normals = Convert(m.normals()),
          .flat_shading = m.flat_shading(),
          .lighting = m.has_lighting() ? std::optional(Convert(m.lighting())) : std::nullopt,
          .background = m.background(),
          .color = m.color(),
          .alpha = m.alpha(),
          .depth = m.depth(),
          .face_id = m.face_id(),
          .barycentrics = m.barycentrics(),
          .normal = m.normal(),
          .position = m.position()};
}

RasterizeSettings Convert(const v1::Rasterize& m) {
  return {Convert(m.mesh()), Convert(m.raster()),    m.face_id(),
          m.barycentrics(),  m.barycentric_slopes(), m.depth()};
}

InterpolateSettings Convert(const v1::Interpolate& m) {
  return {Convert(m.attribute()), m.faces(), m.face_id(), m.barycentrics(),
          m.barycentric_slopes(), m.image(), m.slopes()};
}

TextureSettings Convert(const v1::Texture& m) {
  return {Convert(m.textures()), m.uv(), m.uv_slopes(), m.face_id(), m.face_materials(), m.image()};
}

template <typename Message>
SilhouetteStage ConvertStage(const Message& m) {
  return {Convert(m.mesh()), m.face_id(), Convert(m.images()), m.own_face_only(), m.alpha()};
}
AntialiasSettings Convert(const v1::Antialias& m) { return {ConvertStage(m)}; }
EdgeGradientSettings Convert(const v1::EdgeGradient& m) { return {ConvertStage(m)}; }

SoftMaskSettings Convert(const v1::SoftMask& m) {
  return {Convert(m.mesh()), m.face_id(), Convert(m.soft()), m.mask()};
}

NormalsSettings Convert(const v1::Normals& m) {
  return {m.vertices(), m.faces(), m.vertex_normals(), m.face_normals()};
}

ShadeSettings Convert(const v1::Shade& m) {
  return {m.albedo(), m.normal(), m.to_eye(), Convert(m.lighting()), m.image()};
}

CompositeSettings Convert(const v1::Composite& m) {
  return {m.image(), m.face_id(), m.background(), m.output()};
}

Comparison Convert(const v1::Comparison& m) { return {m.values(), m.target(), m.mask()}; }

template <typename Message>
LossOutputs OutputsOf(const Message& m) {
  return {m.total(), m.per_item()};
}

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

// Null if `settings` is none of Kinds.
template <typename... Kinds>
OperatorPtr MakeAnyOf(const protobuf::Message& settings) {
  OperatorPtr made;
  const auto make = [&](const auto* message) {
    if (message != nullptr) made = MakeOperator(Convert(*message));
  };
  (make(protobuf::DynamicCastMessage<Kinds>(&settings)), ...);
  return made;
}

constexpr auto kMakeOperator =
    MakeAnyOf<v1::Concatenate, v1::Normalize, v1::LookAt, v1::Orbit, v1::FieldOfView, v1::Pose,
              v1::Transform, v1::RenderMesh, v1::Rasterize, v1::Interpolate, v1::Texture,
              v1::Antialias, v1::EdgeGradient, v1::SoftMask, v1::Normals, v1::Shade, v1::Composite,
              v1::DifferenceLoss, v1::DepthLoss, v1::IouLoss, v1::TotalVariationLoss,
              v1::LaplacianLoss, v1::EdgeLengthLoss, v1::NormalConsistencyLoss>;

absl::Status CheckFieldKnown(const protobuf::Message& message,
                             const protobuf::FieldDescriptor& field) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  constexpr int kMaxListSize = 16384;
  if (field.is_repeated() && reflection.FieldSize(message, &field) > kMaxListSize) {
    return absl::ResourceExhaustedError(
        absl::StrCat(field.name(), ": the limit is ", kMaxListSize, " entries"));
  }
  if (field.enum_type() != nullptr && !field.is_repeated()) {
    const int value = reflection.GetEnumValue(message, &field);
    if (field.enum_type()->FindValueByNumber(value) != nullptr) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat(field.name(), ": this server does not know the value ", value));
  }
  if (field.message_type() == nullptr) return absl::OkStatus();
  if (!field.is_repeated())
    return WithContext(field.name(), CheckAllKnown(reflection.GetMessage(message, &field)));
  for (int i = 0; i < reflection.FieldSize(message, &field); ++i) {
    const absl::Status status = CheckAllKnown(reflection.GetRepeatedMessage(message, &field, i));
    if (!status.ok()) return WithContext(absl::StrCat(field.name(), "[", i, "]"), status);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<ListedOperator>> ConvertOperators(
    const protobuf::RepeatedPtrField<v1::Operator>& messages) {
  const protobuf::Reflection& reflection = *v1::Operator::GetReflection();
  std::vector<ListedOperator> operators;
  for (const v1::Operator& op : messages) {
    const protobuf::FieldDescriptor* kind =
        v1::Operator::descriptor()->FindFieldByNumber(op.kind_case());
    OperatorPtr made = kind == nullptr ? nullptr : kMakeOperator(reflection.GetMessage(op, kind));
    if (made == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("operators[", operators.size(), "]: has no kind"));
    }
    operators.push_back({std::string(kind->name()), std::move(made)});
  }
  return operators;
}

std::vector<std::string> OperatorKinds() {
  const protobuf::Descriptor& descriptor = *v1::Operator::descriptor();
  std::vector<std::string> kinds(descriptor.field_count());
  for (int i = 0; i < descriptor.field_count(); ++i) kinds[i] = descriptor.field(i)->name();
  return kinds;
}

absl::Status CheckAllKnown(const protobuf::Message& message) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  if (const protobuf::UnknownFieldSet& unknown = reflection.GetUnknownFields(message);
      !unknown.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("this server does not know field ", unknown.field(0).number(), " of ",
                     message.GetDescriptor()->name(), ": it is older than the client"));
  }
  std::vector<const protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const protobuf::FieldDescriptor* field : fields)
    BR_RETURN_IF_ERROR(CheckFieldKnown(message, *field));
  return absl::OkStatus();
}

}  // namespace bitraster
