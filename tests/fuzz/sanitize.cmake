# The CPU back end, compiled by clang with sanitizers. It reads the core as CUDA's host pass does.

list(FILTER core_sources EXCLUDE REGEX "/(cub_calls\\.cu|cuda_device\\.cc|kernel_batch\\.cc)$")
list(APPEND core_sources tests/fuzz/no_gpu.cc)

list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_include)
file(WRITE ${PROJECT_BINARY_DIR}/prelude/curand_mtgp32_kernel.h "")  # clang's prelude includes it.
set(as_cuda -xcuda --cuda-host-only -nocudalib --cuda-path=${cuda_include}/.. -Wno-unknown-cuda-version
            -isystem${PROJECT_BINARY_DIR}/prelude)
set_source_files_properties(${core_sources} tests/unit/device_test.cu PROPERTIES LANGUAGE CXX)
set_source_files_properties(tests/unit/device_test.cu PROPERTIES COMPILE_OPTIONS "${as_cuda}")

# The libraries were built by GCC without sanitizers, and their names and layouts must match.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -DNDEBUG -DNDEBUG_SANITIZER -fclang-abi-compat=17")
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr
               -fno-sanitize-recover=all)
add_link_options(${sanitizers})

function(add_fuzzers)
  foreach(target bitraster_core bitraster_operators bitraster_engine bitraster_serving)
    target_compile_options(${target} PRIVATE ${sanitizers} -fsanitize=fuzzer-no-link
                           -fno-sanitize-coverage=trace-cmp)
  endforeach()
  target_compile_options(bitraster_core PRIVATE ${as_cuda})
  target_compile_options(bitraster-tests PRIVATE ${sanitizers})
  target_compile_options(bitraster_proto PRIVATE -O0)
  add_executable(fuzz-requests tests/fuzz/requests.cc tests/fuzz/headers.cc tests/fuzz/mutate.cc ${client_stub})
  set_target_properties(fuzz-requests PROPERTIES UNITY_BUILD ON)
  target_link_libraries(fuzz-requests PRIVATE bitraster_serving -fsanitize=fuzzer)
  add_executable(fuzz-checkpoints tests/fuzz/checkpoints.cc)
  target_link_libraries(fuzz-checkpoints PRIVATE bitraster_core -fsanitize=fuzzer)
endfunction()
