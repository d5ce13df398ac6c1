// Small vectors. Each operation has one fixed order of roundings.

#ifndef CORE_NUMERICS_VECTOR_H_
#define CORE_NUMERICS_VECTOR_H_

#include <type_traits>

#include "core/numerics/scalar.h"

namespace bitraster {

// An argument that converts to T, as a number does to a packet, and so does not decide what T is.
template <typename T>
using Like = std::type_identity_t<T>;

// T is a float or a packet of them.
template <typename T>
struct alignas(std::is_same_v<T, float> ? 8 : alignof(T)) Vector2 {
  T x, y;
};

using Vec2 = Vector2<float>;

template <typename T>
BR_HD Vector2<T> operator+(Vector2<T> a, Vector2<T> b) {
  return {a.x + b.x, a.y + b.y};
}
template <typename T>
BR_HD Vector2<T> operator-(Vector2<T> a, Vector2<T> b) {
  return {a.x - b.x, a.y - b.y};
}
template <typename T>
BR_HD Vector2<T> operator*(Vector2<T> a, Like<T> s) {
  return {a.x * s, a.y * s};
}
template <typename T>
BR_HD T Dot(Vector2<T> a, Vector2<T> b) {
  return Fma(a.x, b.x, a.y * b.y);
}
// Not fused, so that Cross(a, b) is exactly -Cross(b, a).
template <typename T>
BR_HD T Cross(Vector2<T> a, Vector2<T> b) {
  return a.x * b.y - a.y * b.x;
}
// The gradient of Cross(a, b) with respect to a.
template <typename T>
BR_HD Vector2<T> Perpendicular(Vector2<T> b) {
  return {b.y, -b.x};
}

BR_HD float Component(Vec2 a, int axis) { return axis == 0 ? a.x : a.y; }
// a * s + b.
template <typename T>
BR_HD Vector2<T> Fma(Vector2<T> a, Like<T> s, Vector2<T> b) {
  return {Fma(a.x, s, b.x), Fma(a.y, s, b.y)};
}

// T is a number, or what each corner of a triangle has.
template <typename T>
struct Vector3 {
  T x, y, z;

  BR_HD T operator[](int i) const { return i == 0 ? x : (i == 1 ? y : z); }
};

using Vec3 = Vector3<float>;
using Index3 = Vector3<int32_t>;

template <typename T>
BR_HD Vector3<T> operator+(Vector3<T> a, Vector3<T> b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z};
}
template <typename T>
BR_HD Vector3<T> operator-(Vector3<T> a, Vector3<T> b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z};
}
template <typename T>
BR_HD Vector3<T> operator-(Vector3<T> a) {
  return {-a.x, -a.y, -a.z};
}
template <typename T, typename Scalar>
BR_HD Vector3<T> operator*(Vector3<T> a, Scalar s) {
  return {a.x * s, a.y * s, a.z * s};
}
template <typename T>
BR_HD T Dot(Vector3<T> a, Vector3<T> b) {
  return Fma(a.x, b.x, Fma(a.y, b.y, a.z * b.z));
}
template <typename T>
BR_HD Vector3<T> Cross(Vector3<T> a, Vector3<T> b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

// a * s + b.
template <typename T>
BR_HD Vector3<T> Fma(Vector3<T> a, Like<T> s, Vector3<T> b) {
  return {Fma(a.x, s, b.x), Fma(a.y, s, b.y), Fma(a.z, s, b.z)};
}
template <typename T>
BR_HD T Total(Vector3<T> a) {
  return a.x + a.y + a.z;
}
BR_HD Vec3 Lowest(Vec3 a, Vec3 b) { return {Min(a.x, b.x), Min(a.y, b.y), Min(a.z, b.z)}; }
BR_HD Vec3 Highest(Vec3 a, Vec3 b) { return {Max(a.x, b.x), Max(a.y, b.y), Max(a.z, b.z)}; }
BR_HD float LargestMagnitude(Vec3 a) { return Max(Abs(a.x), Max(Abs(a.y), Abs(a.z))); }

// The power of two that brings a magnitude to about 1. Scaling by it is exact, and keeps products
// in range whatever the unit of length.
BR_HD float UnitScale(float magnitude) {
  return PowerOfTwo(Max(127 - static_cast<int>(BiasedExponent(magnitude)), -126));
}

// Such a face has no area, wherever its vertices are.
BR_HD bool RepeatsAnIndex(Index3 face) {
  return face.x == face.y || face.y == face.z || face.z == face.x;
}

// A vector as a direction and a length. A vector too short to have a direction gives zeros.
struct Normalized {
  Vec3 unit;
  float inverse_length;

  // Turns a gradient of `unit` into a gradient of the original vector.
  BR_HD Vec3 Backward(Vec3 d_unit) const {
    return Fma(unit, -Dot(unit, d_unit), d_unit) * inverse_length;
  }
};

BR_HD Normalized Normalize(Vec3 a) {
  if (BiasedExponent(LargestMagnitude(a)) == 0) return {};
  const float scale = UnitScale(LargestMagnitude(a));
  const Vec3 scaled = a * scale;
  const float inverse = 1.0f / Sqrt(Dot(scaled, scaled));
  return {scaled * inverse, inverse * scale};
}

template <typename T>
struct alignas(std::is_same_v<T, float> ? 16 : alignof(T)) Vector4 {
  T x, y, z, w;

  BR_HD T operator[](int i) const { return i < 2 ? (i == 0 ? x : y) : (i == 2 ? z : w); }
  BR_HD Vector3<T> xyz() const { return {x, y, z}; }
};

using Vec4 = Vector4<float>;

BR_HD Vec4 operator*(Vec4 a, float s) { return {a.x * s, a.y * s, a.z * s, a.w * s}; }
// a * s + b.
template <typename T>
BR_HD Vector4<T> Fma(Vector4<T> a, Like<T> s, Vector4<T> b) {
  return {Fma(a.x, s, b.x), Fma(a.y, s, b.y), Fma(a.z, s, b.z), Fma(a.w, s, b.w)};
}
BR_HD bool IsZero(Vec4 a) { return a.x == 0 && a.y == 0 && a.z == 0 && a.w == 0; }
// a . b + c.
template <typename T>
BR_HD T DotPlus(Vector4<T> a, Vector4<T> b, Like<T> c) {
  return Fma(a.x, b.x, Fma(a.y, b.y, Fma(a.z, b.z, Fma(a.w, b.w, c))));
}

// For packets.
template <typename Mask, typename T>
  requires std::is_class_v<Mask>
BR_HD Vector2<T> Where(Mask test, Vector2<T> a, Vector2<T> b) {
  return {Where(test, a.x, b.x), Where(test, a.y, b.y)};
}
template <typename Mask, typename T>
  requires std::is_class_v<Mask>
BR_HD Vector3<T> Where(Mask test, Vector3<T> a, Vector3<T> b) {
  return {Where(test, a.x, b.x), Where(test, a.y, b.y), Where(test, a.z, b.z)};
}
template <typename Mask, typename T>
  requires std::is_class_v<Mask>
BR_HD Vector4<T> Where(Mask test, Vector4<T> a, Vector4<T> b) {
  return {Where(test, a.x, b.x), Where(test, a.y, b.y), Where(test, a.z, b.z),
          Where(test, a.w, b.w)};
}

// The same vector in each lane of a packet T, or itself if T is float.
template <typename T>
BR_HD Vector2<T> Replicate(Vec2 a) {
  return {a.x, a.y};
}
template <typename T>
BR_HD Vector3<T> Replicate(Vec3 a) {
  return {a.x, a.y, a.z};
}
template <typename T>
BR_HD Vector4<T> Replicate(Vec4 a) {
  return {a.x, a.y, a.z, a.w};
}

// Up to four of a row's channels. Kernels take any number of channels in such groups.
struct ChannelGroup {
  static constexpr int kSize = 4;

  int first;
  int channels;  // Of the whole row.

  BR_HD int count() const { return Min(channels - first, kSize); }

  // The same group. If kChannels is not 0 it equals `channels`, and fits in one group.
  template <int kChannels>
  BR_HD ChannelGroup Knowing() const {
    return kChannels == 0 ? *this : ChannelGroup{0, kChannels};
  }

  // Zeros past the last channel, or if there are no `rows`.
  BR_HD Vec4 Load(const float* rows, int row) const {
    const auto at = [&](int i) {
      return rows != nullptr && i < count() ? (rows + (row * channels + first))[i] : 0.0f;
    };
    return {at(0), at(1), at(2), at(3)};
  }
  BR_HD void Store(float* rows, int row, Vec4 values) const {
    BR_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (rows != nullptr && i < count()) rows[row * channels + first + i] = values[i];
    }
  }

  // The same for `rows` that exist and are aligned as a Vec4 is: one access, if the groups are
  // whole.
  BR_HD Vec4 LoadAligned(const float* rows, int row) const {
    if (channels % kSize != 0) return Load(rows, row);
    return *reinterpret_cast<const Vec4*>(rows + (row * channels + first));
  }
  BR_HD void StoreAligned(float* rows, int row, Vec4 values) const {
    if (channels % kSize != 0) return Store(rows, row, values);
    *reinterpret_cast<Vec4*>(rows + (row * channels + first)) = values;
  }
};

}  // namespace bitraster

#endif  // CORE_NUMERICS_VECTOR_H_
