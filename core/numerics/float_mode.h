#ifndef CORE_NUMERICS_FLOAT_MODE_H_
#define CORE_NUMERICS_FLOAT_MODE_H_

namespace bitraster {

// While it lives, this thread rounds to nearest and keeps subnormals, as the GPU does. Another
// library in the process may have set a different mode, and oneTBB hands its caller's mode on.
class ScopedFloatMode {
 public:
  ScopedFloatMode();
  ~ScopedFloatMode();
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ScopedFloatMode& operator=(const ScopedFloatMode&) = delete;

 private:
  unsigned saved_;
};

}  // namespace bitraster

#endif  // CORE_NUMERICS_FLOAT_MODE_H_
