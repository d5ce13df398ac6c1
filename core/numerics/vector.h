// Small vectors. Each operation has one fixed order of roundings.

#ifndef CORE_NUMERICS_VECTOR_H_
#define CORE_NUMERICS_VECTOR_H_

#include "core/numerics/scalar.h"

namespace bitraster {

struct Vec2 {
  float x, y;
};

BR_HD Vec2 operator+(Vec2 a, Vec2 b) { return {a.x + b.x, a.y + b.y}; }
BR_HD Vec2 operator-(Vec2 a, Vec2 b) { return {a.x - b.x, a.y - b.y}; }
BR_HD Vec2 operator*(Vec2 a, float s) { return {a.x * s, a.y * s}; }
BR_HD float Dot(Vec2 a, Vec2 b) { return Fma(a.x, b.x, a.y * b.y); }
// Not fused, so that Cross(a, b) is exactly -Cross(b, a).
BR_HD float Cross(Vec2 a, Vec2 b) { return a.x * b.y - a.y * b.x; }
// The gradient of Cross(a, b) with respect to a.
BR_HD Vec2 Perpendicular(Vec2 b) { return {b.y, -b.x}; }

BR_HD float Component(Vec2 a, int axis) { return axis == 0 ? a.x : a.y; }
// a * s + b.
BR_HD Vec2 Fma(Vec2 a, float s, Vec2 b) { return {Fma(a.x, s, b.x), Fma(a.y, s, b.y)}; }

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
BR_HD Vec3 Fma(Vec3 a, float s, Vec3 b) {
  return {Fma(a.x, s, b.x), Fma(a.y, s, b.y), Fma(a.z, s, b.z)};
}
BR_HD float Total(Vec3 a) { return a.x + a.y + a.z; }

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
  // Scaling by a power of two first keeps the squares in range, whatever the unit of length.
  const int exponent = static_cast<int>(BiasedExponent(Max(Abs(a.x), Max(Abs(a.y), Abs(a.z)))));
  if (exponent == 0) return {};
  const float scale = PowerOfTwo(Max(127 - exponent, -126));
  const Vec3 scaled = a * scale;
  const float inverse = 1.0f / Sqrt(Dot(scaled, scaled));
  return {scaled * inverse, inverse * scale};
}

struct alignas(16) Vec4 {
  float x, y, z, w;
};

}  // namespace bitraster

#endif  // CORE_NUMERICS_VECTOR_H_
