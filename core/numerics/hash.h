// Fingerprints and counter-based random numbers. Neither is cryptographic.

#ifndef CORE_NUMERICS_HASH_H_
#define CORE_NUMERICS_HASH_H_

#include "core/numerics/scalar.h"

namespace bitraster {

// The output function of SplitMix64 (Steele, Lea and Flood 2014): a bijection that spreads each
// bit.
BR_HD uint64_t Mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15ull;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
  return x ^ (x >> 31);
}

// Appends `value` to a hash of a sequence.
BR_HD uint64_t Chain(uint64_t hash, uint64_t value) { return Mix(Mix(hash) ^ value); }

// One element's share of a tensor's fingerprint. Shares are added modulo 2^64, so threads may take
// them in any order; Mix is a bijection, so a change in one element always changes the total.
BR_HD uint64_t FingerprintShare(int64_t index, uint32_t bits) {
  return Mix(static_cast<uint64_t>(index) << 32 | bits);
}

BR_HD uint64_t RandomBits(uint64_t seed, uint64_t step, uint64_t index) {
  return Chain(Chain(seed, step), index);
}

// Uniform in [0, 1).
BR_HD float RandomUniform(uint64_t seed, uint64_t step, uint64_t index) {
  return static_cast<float>(RandomBits(seed, step, index) >> 40) * 0x1p-24f;
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_HASH_H_
