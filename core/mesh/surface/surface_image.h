// An attribute interpolated across the faces that pixels see. For .cu files only.

#ifndef CORE_MESH_SURFACE_SURFACE_IMAGE_H_
#define CORE_MESH_SURFACE_SURFACE_IMAGE_H_

#include <algorithm>

#include "core/mesh/stages.h"
#include "core/mesh/surface/attribute.h"
#include "core/mesh/surface/barycentrics.h"
#include "core/numerics/packet_lanes.h"
#include "core/parallel/loops.h"
#include "core/parallel/pixel_packet.h"

namespace bitraster {

// The image before antialiasing, computed wherever it is needed.
struct SurfaceImage {
  struct Sample {
    CornerRows corners;
    Vec3 weights;

    BR_HD float operator[](int channel) const {
      return corners.rows.x == nullptr ? 0 : Interpolate(weights, corners[channel]);
    }
  };

  ScreenMesh mesh;
  AttributeView attribute;
  const int32_t* face_id;
  SurfaceWeights kind;

  BR_HD Weighing weighing() const { return {kind == SurfaceWeights::kScreenAffine}; }
  BR_HD Hit HitOf(Index3 vertices, Pixel pixel) const {
    return {weighing()(mesh.CornersAt(pixel.view, vertices)), mesh.Centre(pixel)};
  }
  // As AttributeView::At. Most attributes share the mesh's indices, which are then loaded once.
  BR_HD CornerRows RowsOf(int view, int face, Index3 vertices, int first_channel = 0) const {
    return attribute.RowsAt(
        view, attribute.rows.table == mesh.faces ? vertices : attribute.rows[face], first_channel);
  }
  template <typename Real>
  BR_HD Vector3<Real> WeightsOf(const BasicHit<Real>& hit) const {
    return kind == SurfaceWeights::kOnRay ? hit.plane_weights() : hit.weights();
  }

  BR_HD int channels() const { return attribute.channels; }
  BR_HD void Fetch(int pixel) const { Prefetch(&face_id[pixel]); }
  BR_HD Sample At(Pixel pixel) const {
    const int face = face_id[pixel.index];
    if (face == kNoFace) return {};
    const Index3 vertices = mesh.faces[face];
    return {RowsOf(pixel.view, face, vertices), WeightsOf(HitOf(vertices, pixel))};
  }
};

// For WriteChannelGroups. A GPU's thread that wrote all of a pixel's many channels would write to
// other cache lines than its neighbours.
struct SurfaceGroups {
  SurfaceImage surface;

  BR_HD Vec4 Values(Pixel pixel, ChannelGroup group) const {
    const SurfaceImage::Sample sample = surface.At(Pixel::At(surface.mesh.stack, pixel.index));
    const auto at = [&](int c) { return c < group.count() ? sample[group.first + c] : 0; };
    return {at(0), at(1), at(2), at(3)};
  }
};

// kChannels is the number of channels, or 0 for any.
template <int kChannels, bool kWithDerivatives>
struct WriteSurface {
  SurfaceImage surface;
  float* image;
  Vec2* derivatives;
  bool covered_only;

  BR_HD const void* FirstRead(Pixel pixel) const { return &surface.face_id[pixel.index]; }

  BR_HD void operator()(Pixel pixel) const {
    const int face = LoadConstant(&surface.face_id[pixel.index]);
    const int channels = kChannels == 0 ? surface.channels() : kChannels;
    // With three channels, StorePixel needs every lane of the warp.
    if (covered_only && face == kNoFace && channels != 3) return;
    if (kChannels != 0 && !kWithDerivatives && IsInFullWarp(surface.mesh.stack, pixel) &&
        HoldsForAllLanes(face == kNoFace))
      return ClearPixel(pixel, channels, image);
    CornerRows corners{};
    Vec3 weights{};
    WeightDerivatives weight_derivatives{};
    if (face != kNoFace) {
      const Index3 vertices = surface.mesh.faces[face];
      corners = surface.RowsOf(pixel.view, face, vertices);
      const Hit hit = surface.HitOf(vertices, pixel);
      weights = surface.WeightsOf(hit);
      if constexpr (kWithDerivatives)
        weight_derivatives = hit.ScreenDerivatives(surface.mesh.half_pixel);
    }
    const auto values = [&](int c) { return face == kNoFace ? Vec3{} : corners[c]; };
    if (image != nullptr) {
      StorePixel(surface.mesh.stack, pixel, channels, image,
                 [&](int c) { return Interpolate(weights, values(c)); });
    }
    if constexpr (kWithDerivatives) {
      if (channels == 2) {
        const Vec2 u = weight_derivatives.Of(values(0)), v = weight_derivatives.Of(values(1));
        reinterpret_cast<Vec4*>(derivatives)[pixel.index] = {u.x, u.y, v.x, v.y};
      } else {
        ForEachChannel(channels, [&](int c) {
          derivatives[pixel.index * channels + c] = weight_derivatives.Of(values(c));
        });
      }
    }
  }

#ifndef __CUDA_ARCH__
  BR_FLATTEN void TakePacket(Pixel first) const {
    const int channels = kChannels == 0 ? surface.channels() : kChannels;
    const int start = first.index * channels;
    const auto faces = IntPacket::Load(&surface.face_id[first.index]);
    const MaskPacket is_covered = faces != kNoFace;
    if (!AnyOf(is_covered)) {
      if (covered_only) return;
      if (image != nullptr) std::fill_n(image + start, kPacketSize * channels, 0.0f);
      if (kWithDerivatives) std::fill_n(derivatives + start, kPacketSize * channels, Vec2{});
      return;
    }
    // Lanes without a face read another lane's.
    const IntPacket read = Where(is_covered, faces, LaneOf(faces, LowestBit(is_covered.bits())));
    const auto write = [&](const Vector3<Vector4<FloatPacket>>& corners, const auto& values_of) {
      const BasicHit<FloatPacket> hit(corners, surface.mesh.Centre(PixelPacket::From(first)));
      const Vector3<FloatPacket> weights = surface.WeightsOf(hit);
      const auto weight_derivatives = hit.ScreenDerivatives(surface.mesh.half_pixel);
      if constexpr (kChannels == 3 && !kWithDerivatives) {
        const auto at = [&](int c) {
          return Where(is_covered, Interpolate(weights, values_of(c)), 0);
        };
        return StoreVectors(image + start, {at(0), at(1), at(2)});
      }
      ForEachChannel(channels, [&](int c) {
        const Vector3<FloatPacket> values = values_of(c);
        if (image != nullptr) {
          const FloatPacket value = Where(is_covered, Interpolate(weights, values), 0);
          BR_UNROLL
          for (int i = 0; i < kPacketSize; ++i)
            (image + start + c)[i * channels] = LaneOf(value, i);
        }
        if constexpr (kWithDerivatives) {
          const Vector2<FloatPacket> d = Where(is_covered, weight_derivatives.Of(values), {});
          BR_UNROLL
          for (int i = 0; i < kPacketSize; ++i)
            (derivatives + start + c)[i * channels] = {LaneOf(d.x, i), LaneOf(d.y, i)};
        }
      });
    };
    if (const int face = LaneOf(read, 0); AllOf(read == face)) {
      const CornerRows rows = surface.attribute.At(first.view, face);
      return write(
          Replicate<FloatPacket>(surface.weighing()(surface.mesh.CornersOf(first.view, face))),
          [&](int c) { return Replicate<FloatPacket>(rows[c]); });
    }
    if (surface.weighing().screen_affine) {
      for (int i = 0; i < kPacketSize; ++i)
        (*this)({first.view, first.row, first.column + i, first.index + i});
      return;
    }
    // A mesh's order seldom follows the screen's, so the next row's faces lie anywhere in memory.
    if (first.row + 1 < surface.mesh.stack.height) {
      const int32_t* below = &surface.face_id[first.index + surface.mesh.stack.width];
      BR_UNROLL
      for (int i = 0; i < kPacketSize; ++i) Prefetch(&surface.mesh.faces[Max(below[i], 0)]);
    }
    Index3 vertices[kPacketSize];
    CornerRows rows[kPacketSize];
    BR_UNROLL
    for (int i = 0; i < kPacketSize; ++i) {
      vertices[i] = surface.mesh.faces[LaneOf(read, i)];
      rows[i] = surface.RowsOf(first.view, LaneOf(read, i), vertices[i]);
    }
    const auto corner = [&](int k) {
      return LoadVectors([&](int i) {
        return &surface.mesh.clip[first.view * surface.mesh.view_stride + vertices[i][k]];
      });
    };
    if constexpr (kChannels == 3) {
      const auto at = [&](int k) { return LoadVectors<3>([&](int i) { return rows[i].rows[k]; }); };
      const Vector3<Vector4<FloatPacket>> values{at(0), at(1), at(2)};
      return write({corner(0), corner(1), corner(2)}, [&](int c) {
        return Vector3<FloatPacket>{values.x[c], values.y[c], values.z[c]};
      });
    }
    write({corner(0), corner(1), corner(2)},
          [&](int c) { return PacketOf([&](int i) { return rows[i][c]; }); });
  }
#endif
};

}  // namespace bitraster

#endif  // CORE_MESH_SURFACE_SURFACE_IMAGE_H_
