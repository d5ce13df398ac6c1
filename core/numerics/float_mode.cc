#include "core/numerics/float_mode.h"

#include <xmmintrin.h>

namespace bitraster {

ScopedFloatMode::ScopedFloatMode() : saved_(_mm_getcsr()) { _mm_setcsr(_MM_MASK_MASK); }

ScopedFloatMode::~ScopedFloatMode() { _mm_setcsr(saved_); }

}  // namespace bitraster
