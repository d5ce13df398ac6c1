// What a CPU does with packets beyond arithmetic in each lane: it transposes them, sums their
// lanes, and pairs them with 64-bit numbers.

#ifndef CORE_NUMERICS_PACKET_LANES_H_
#define CORE_NUMERICS_PACKET_LANES_H_

#include "core/numerics/elementary.h"
#include "core/numerics/packet.h"

#ifndef __CUDA_ARCH__

namespace bitraster {

// Lane i has the floats at address(i), which needs no alignment. If they are three, w is 0.
template <int kCount = 4, typename Address>
BR_INLINE Vector4<FloatPacket> LoadVectors(const Address& address) {
  const auto floats = [&](int i) { return reinterpret_cast<const float*>(address(i)); };
  static_assert(kCount == 3 || kCount == 4);
  const auto load = [&](int i) {
    return kCount == 4 ? _mm_loadu_ps(floats(i))
                       : _mm_maskload_ps(floats(i), _mm_setr_epi32(-1, -1, -1, 0));
  };
  const auto pair = [&](int i) { return _mm256_setr_m128(load(i), load(i + 4)); };
  const __m256 xy01 = _mm256_unpacklo_ps(pair(0), pair(1));
  const __m256 zw01 = _mm256_unpackhi_ps(pair(0), pair(1));
  const __m256 xy23 = _mm256_unpacklo_ps(pair(2), pair(3));
  const __m256 zw23 = _mm256_unpackhi_ps(pair(2), pair(3));
  constexpr int kFirstPairs = 0x44, kSecondPairs = 0xee;
  return {FloatPacket::Of(_mm256_shuffle_ps(xy01, xy23, kFirstPairs)),
          FloatPacket::Of(_mm256_shuffle_ps(xy01, xy23, kSecondPairs)),
          FloatPacket::Of(_mm256_shuffle_ps(zw01, zw23, kFirstPairs)),
          FloatPacket::Of(_mm256_shuffle_ps(zw01, zw23, kSecondPairs))};
}

// Writes the lanes' vectors one after another.
BR_INLINE void StoreVectors(float* address, const Vector3<FloatPacket>& v) {
  // Each component first moves to the lanes in which it will be stored.
  const __m256 x = _mm256_permutevar8x32_ps(v.x.raw, _mm256_setr_epi32(0, 3, 6, 1, 4, 7, 2, 5));
  const __m256 y = _mm256_permutevar8x32_ps(v.y.raw, _mm256_setr_epi32(5, 0, 3, 6, 1, 4, 7, 2));
  const __m256 z = _mm256_permutevar8x32_ps(v.z.raw, _mm256_setr_epi32(2, 5, 0, 3, 6, 1, 4, 7));
  const auto store = [&](int nth, __m256 first, __m256 second, __m256 third) {
    constexpr int kLanes147 = 0x92, kLanes25 = 0x24;
    _mm256_storeu_ps(address + nth * kPacketSize,
                     _mm256_blend_ps(_mm256_blend_ps(first, second, kLanes147), third, kLanes25));
  };
  store(0, x, y, z);
  store(1, z, x, y);
  store(2, y, z, x);
}

// Each lane's Log2, which it takes one by one unless all are positive normal numbers.
BR_INLINE FloatPacket Log2(FloatPacket x) {
  namespace internal = elementary_internal;
  if (!AllOf(x >= 0x1p-126f && x <= kMaxFloat))
    return PacketOf([&](int lane) { return Log2(LaneOf(x, lane)); });
  const IntPacket shift = WithSameBits<IntPacket>(BitsOf(x) - internal::kSqrtHalfBits) >> 23;
  const FloatPacket m = FloatFromBits(BitsOf(x) - (WithSameBits<WordPacket>(shift) << 23));
  return internal::LogReduced(m, ToFloat(shift)) * kLog2E;
}

// ToFloat(first + i * step) in lane i, for integers that doubles hold exactly.
BR_INLINE FloatPacket RoundedSeries(int64_t first, int64_t step) {
  const auto half = [&](__m256d lanes) {
    return _mm256_cvtpd_ps(_mm256_fmadd_pd(lanes, _mm256_set1_pd(static_cast<double>(step)),
                                           _mm256_set1_pd(static_cast<double>(first))));
  };
  return FloatPacket::Of(
      _mm256_setr_m128(half(_mm256_setr_pd(0, 1, 2, 3)), half(_mm256_setr_pd(4, 5, 6, 7))));
}

// Raises each of four values at `first`, and then four at `second`, to the 64-bit number that has
// its lane of `high` and `low`, if that is greater.
BR_INLINE void KeepGreater(uint64_t* first, uint64_t* second, WordPacket high, WordPacket low) {
  constexpr int kLanes0145First = 0xd8;  // Unpacking works within halves.
  const auto spread = [](WordPacket x) {
    return _mm256_permute4x64_epi64(reinterpret_cast<__m256i>(x.raw), kLanes0145First);
  };
  const auto keep = [](uint64_t* four, __m256i offered) {
    auto* address = reinterpret_cast<__m256i_u*>(four);
    const __m256i held = _mm256_loadu_si256(address), sign = _mm256_set1_epi64x(INT64_MIN);
    _mm256_storeu_si256(
        address,
        _mm256_blendv_epi8(held, offered, _mm256_cmpgt_epi64(offered ^ sign, held ^ sign)));
  };
  keep(first, _mm256_unpacklo_epi32(spread(low), spread(high)));
  keep(second, _mm256_unpackhi_epi32(spread(low), spread(high)));
}

// Adds four lanes from `first_lane`, 0 or 4, to totals[0] to totals[3]. They are rounded half to
// even, and must be below 2^51.
BR_INLINE void AddRounded(int64_t* totals, FloatPacket x, int first_lane) {
  const __m256d rounder = _mm256_set1_pd(0x1.8p52);  // Adding it leaves an integer in the low bits.
  const __m256d sum = rounder + _mm256_cvtps_pd(first_lane == 0 ? _mm256_castps256_ps128(x.raw)
                                                                : _mm256_extractf128_ps(x.raw, 1));
  auto* address = reinterpret_cast<__m256i_u*>(totals);
  _mm256_storeu_si256(address, _mm256_add_epi64(_mm256_loadu_si256(address),
                                                _mm256_sub_epi64(_mm256_castpd_si256(sum),
                                                                 _mm256_castpd_si256(rounder))));
}

// Four words from each address, or to it.
BR_INLINE WordPacket LoadHalves(const uint32_t* first, const uint32_t* second) {
  return WordPacket::Of(reinterpret_cast<WordPacket::Raw>(_mm256_loadu2_m128i(
      reinterpret_cast<const __m128i_u*>(second), reinterpret_cast<const __m128i_u*>(first))));
}
BR_INLINE void StoreHalf(uint32_t* address, WordPacket x, int first_lane) {
  const auto raw = reinterpret_cast<__m256i>(x.raw);
  _mm_storeu_si128(reinterpret_cast<__m128i_u*>(address), first_lane == 0
                                                              ? _mm256_castsi256_si128(raw)
                                                              : _mm256_extracti128_si256(raw, 1));
}

// Adds each lane to the one 4 away, then 2 away, and then 1.
BR_INLINE float SumFarthestFirst(FloatPacket x) {
  const __m128 four = _mm256_castps256_ps128(x.raw) + _mm256_extractf128_ps(x.raw, 1);
  const __m128 two = four + _mm_movehl_ps(four, four);
  return _mm_cvtss_f32(two) + _mm_cvtss_f32(_mm_movehdup_ps(two));
}

// Lane i is the sum of packets[i]: each lane with its neighbour, then each pair with the next, and
// then the two halves.
BR_INLINE FloatPacket SumEachNearestFirst(const FloatPacket (&packets)[kPacketSize]) {
  const auto halves = [&](int i) {
    return _mm256_hadd_ps(_mm256_hadd_ps(packets[i].raw, packets[i + 1].raw),
                          _mm256_hadd_ps(packets[i + 2].raw, packets[i + 3].raw));
  };
  const __m256 first = halves(0), second = halves(4);
  constexpr int kOwnHalves = 0xf0, kOtherHalves = 0x21;
  return FloatPacket::Of(_mm256_blend_ps(first, second, kOwnHalves) +
                         _mm256_permute2f128_ps(first, second, kOtherHalves));
}

}  // namespace bitraster

#endif

#endif  // CORE_NUMERICS_PACKET_LANES_H_
