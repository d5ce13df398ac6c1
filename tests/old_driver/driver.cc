// A libcuda.so.1 that says that it has CUDA 11.8. The runtime then asks it for nothing more.

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int cuDriverGetVersion(int* version) {
  *version = 11080;
  return 0;
}
