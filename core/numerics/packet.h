// Packets: the numbers that one instruction computes with. A CPU's holds eight, and a GPU thread's
// is a plain number. Each operation gives every lane the bits that scalar.h would, so a formula
// that is a template of its number type serves both back ends. It branches with AnyOf and Where.
//
// They wrap the vector types of GCC and Clang, since nvcc cannot read the headers of Highway, xsimd
// or std::experimental::simd.

#ifndef CORE_NUMERICS_PACKET_H_
#define CORE_NUMERICS_PACKET_H_

#include "core/numerics/vector.h"

#ifndef __CUDA_ARCH__
#include <immintrin.h>
#endif

namespace bitraster {

#ifdef __CUDA_ARCH__

inline constexpr int kPacketSize = 1;
using FloatPacket = float;
using IntPacket = int;
using MaskPacket = bool;

template <typename T>
BR_HD T LaneOf(T packet, int /*lane*/) {
  return packet;
}
template <typename T>
BR_HD void SetLane(T& packet, int /*lane*/, T value) {
  packet = value;
}
template <typename Value>
BR_HD auto PacketOf(const Value& value) {
  return value(0);
}

#else

inline constexpr int kPacketSize = kCpuPacketSize;
inline constexpr uint32_t kAllPacketLanes = (1u << kPacketSize) - 1;

namespace packet_internal {

using RawFloats = float __attribute__((vector_size(32)));
using RawInts = int32_t __attribute__((vector_size(32)));
using RawWords = uint32_t __attribute__((vector_size(32)));

}  // namespace packet_internal

// The result of a comparison.
struct MaskPacket {
  using Raw = packet_internal::RawInts;

  Raw raw;

  BR_INLINE explicit MaskPacket(Raw raw) : raw(raw) {}

  // Bit i is lane i.
  BR_INLINE uint32_t bits() const { return _mm256_movemask_ps(reinterpret_cast<__m256>(raw)); }

  // Between two packets of any type. nvcc cannot compile this within a template.
  BR_INLINE Raw Choose(const void* if_set, const void* if_clear) const {
    __m256 a, b;
    memcpy(&a, if_set, sizeof(a));
    memcpy(&b, if_clear, sizeof(b));
    return reinterpret_cast<Raw>(_mm256_blendv_ps(b, a, reinterpret_cast<__m256>(raw)));
  }

  friend BR_INLINE MaskPacket operator!(MaskPacket a) { return MaskPacket(~a.raw); }
  friend BR_INLINE MaskPacket operator&&(MaskPacket a, MaskPacket b) {
    return MaskPacket(a.raw & b.raw);
  }
  friend BR_INLINE MaskPacket operator||(MaskPacket a, MaskPacket b) {
    return MaskPacket(a.raw | b.raw);
  }
  friend BR_INLINE bool AnyOf(MaskPacket a) { return a.bits() != 0; }
  friend BR_INLINE bool AllOf(MaskPacket a) { return a.bits() == kAllPacketLanes; }
};

// A plain number converts to a packet that has it in every lane.
template <typename T, typename RawType>
struct Packet {
  using Raw = RawType;

  Raw raw;

  Packet() = default;
  BR_INLINE Packet(T x) : raw{x, x, x, x, x, x, x, x} {}
  BR_INLINE static Packet Of(Raw raw) {
    Packet packet;
    packet.raw = raw;
    return packet;
  }

  // The address needs no alignment.
  BR_INLINE static Packet Load(const void* address) {
    Packet packet;
    memcpy(&packet.raw, address, sizeof(Raw));
    return packet;
  }

  BR_INLINE Packet operator-() const { return Of(-raw); }
  BR_INLINE Packet operator~() const { return Of(~raw); }
  BR_INLINE Packet& operator+=(Packet b) { return *this = *this + b; }
  friend BR_INLINE Packet operator+(Packet a, Packet b) { return Of(a.raw + b.raw); }
  friend BR_INLINE Packet operator-(Packet a, Packet b) { return Of(a.raw - b.raw); }
  friend BR_INLINE Packet operator*(Packet a, Packet b) { return Of(a.raw * b.raw); }
  friend BR_INLINE Packet operator/(Packet a, Packet b) { return Of(a.raw / b.raw); }
  friend BR_INLINE Packet operator&(Packet a, Packet b) { return Of(a.raw & b.raw); }
  friend BR_INLINE Packet operator|(Packet a, Packet b) { return Of(a.raw | b.raw); }
  friend BR_INLINE Packet operator^(Packet a, Packet b) { return Of(a.raw ^ b.raw); }
  friend BR_INLINE Packet operator<<(Packet a, int bits) { return Of(a.raw << bits); }
  friend BR_INLINE Packet operator>>(Packet a, int bits) { return Of(a.raw >> bits); }
  friend BR_INLINE MaskPacket operator==(Packet a, Packet b) { return MaskPacket(a.raw == b.raw); }
  friend BR_INLINE MaskPacket operator!=(Packet a, Packet b) { return MaskPacket(a.raw != b.raw); }
  friend BR_INLINE MaskPacket operator<(Packet a, Packet b) { return MaskPacket(a.raw < b.raw); }
  friend BR_INLINE MaskPacket operator<=(Packet a, Packet b) { return MaskPacket(a.raw <= b.raw); }
  friend BR_INLINE MaskPacket operator>(Packet a, Packet b) { return MaskPacket(a.raw > b.raw); }
  friend BR_INLINE MaskPacket operator>=(Packet a, Packet b) { return MaskPacket(a.raw >= b.raw); }

  friend BR_INLINE Packet Where(MaskPacket test, Packet a, Packet b) {
    const MaskPacket::Raw chosen = test.Choose(&a.raw, &b.raw);
    return Load(&chosen);
  }
  friend BR_INLINE Packet Min(Packet a, Packet b) { return Where(b < a, b, a); }
  friend BR_INLINE Packet Max(Packet a, Packet b) { return Where(a < b, b, a); }
  friend BR_INLINE Packet Clamp(Packet x, Packet low, Packet high) {
    return Where(x > low, Where(x < high, x, high), low);
  }

  friend BR_INLINE T LaneOf(const Packet& packet, int lane) {
    return packet.raw[lane % kPacketSize];
  }
  friend BR_INLINE void SetLane(Packet& packet, int lane, T value) {
    packet.raw[lane % kPacketSize] = value;
  }
};

using FloatPacket = Packet<float, packet_internal::RawFloats>;
using IntPacket = Packet<int32_t, packet_internal::RawInts>;
using WordPacket = Packet<uint32_t, packet_internal::RawWords>;

template <typename To, typename From>
BR_INLINE To WithSameBits(From from) {
  return To::Load(&from.raw);
}

BR_INLINE WordPacket BitsOf(FloatPacket x) { return WithSameBits<WordPacket>(x); }
BR_INLINE FloatPacket FloatFromBits(WordPacket bits) { return WithSameBits<FloatPacket>(bits); }
BR_INLINE FloatPacket ToFloat(IntPacket x) {
  return FloatPacket::Of(_mm256_cvtepi32_ps(reinterpret_cast<__m256i>(x.raw)));
}
BR_INLINE WordPacket OrderedKey(FloatPacket x) {
  const IntPacket bits = WithSameBits<IntPacket>(x + 0.0f);
  return WithSameBits<WordPacket>(bits ^ (bits >> 31 | INT32_MIN));
}
BR_INLINE FloatPacket Abs(FloatPacket x) { return FloatFromBits(BitsOf(x) & ~kSignBit); }
BR_INLINE FloatPacket Sqrt(FloatPacket x) { return FloatPacket::Of(_mm256_sqrt_ps(x.raw)); }
BR_INLINE FloatPacket Floor(FloatPacket x) { return FloatPacket::Of(_mm256_floor_ps(x.raw)); }
BR_INLINE FloatPacket RoundHalfEven(FloatPacket x) {
  return FloatPacket::Of(_mm256_round_ps(x.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
}
BR_INLINE IntPacket Truncate(FloatPacket x) {
  return IntPacket::Of(reinterpret_cast<IntPacket::Raw>(_mm256_cvttps_epi32(x.raw)));
}
BR_INLINE MaskPacket IsFinite(FloatPacket x) { return BiasedExponent(x) != kNonFiniteExponent; }
BR_INLINE FloatPacket ModerateReciprocal(FloatPacket x) { return 1.0f / x; }
BR_INLINE FloatPacket Fma(FloatPacket a, FloatPacket b, FloatPacket c) {
  __m256 result = _mm256_fmadd_ps(a.raw, b.raw, c.raw);
  asm("" : "+x"(result));  // As in scalar.h.
  return FloatPacket::Of(result);
}

// 0, 1, 2 and so on.
BR_INLINE IntPacket LaneNumbers() { return IntPacket::Of(IntPacket::Raw{0, 1, 2, 3, 4, 5, 6, 7}); }

// `lane` counts modulo kPacketSize.
BR_INLINE Vec4 LaneOf(const Vector4<FloatPacket>& v, int lane) {
  return {LaneOf(v.x, lane), LaneOf(v.y, lane), LaneOf(v.z, lane), LaneOf(v.w, lane)};
}
BR_INLINE void SetLane(Vector4<FloatPacket>& v, int lane, Vec4 value) {
  SetLane(v.x, lane, value.x);
  SetLane(v.y, lane, value.y);
  SetLane(v.z, lane, value.z);
  SetLane(v.w, lane, value.w);
}

// The packet of value(0), value(1) and so on, which it calls in that order. If they are vectors, it
// is a vector of packets.
template <typename Value>
BR_INLINE auto PacketOf(const Value& value) {
  using T = std::decay_t<decltype(value(0))>;
  const T v[] = {value(0), value(1), value(2), value(3), value(4), value(5), value(6), value(7)};
  if constexpr (std::is_arithmetic_v<T>) {
    using Result = std::conditional_t<std::is_same_v<T, float>, FloatPacket, IntPacket>;
    return Result::Of(typename Result::Raw{v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]});
  } else {
    const auto x = PacketOf([&](int lane) { return v[lane].x; });
    const auto y = PacketOf([&](int lane) { return v[lane].y; });
    if constexpr (std::is_same_v<T, Vec2>) {
      return Vector2<FloatPacket>{x, y};
    } else if constexpr (const auto z = PacketOf([&](int lane) { return v[lane].z; });
                         std::is_same_v<T, Vec3>) {
      return Vector3<FloatPacket>{x, y, z};
    } else {
      return Vector4<FloatPacket>{x, y, z, PacketOf([&](int lane) { return v[lane].w; })};
    }
  }
}

#endif

}  // namespace bitraster

#endif  // CORE_NUMERICS_PACKET_H_
