# The CPU back end, compiled by clang with sanitizers. It reads .cu files as CUDA's host pass does.

list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_include)
# clang's prelude includes it. file(WRITE) would touch it each time, and so rebuild everything.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/prelude/curand_mtgp32_kernel.h CONTENT "")
set(as_cuda -xcuda --cuda-host-only -nocudalib --cuda-path=${cuda_include}/.. -Wno-unknown-cuda-version
            -isystem${PROJECT_BINARY_DIR}/prelude)

# Optimising takes far longer than it saves in one run of the tests and the corpus.
set(BITRASTER_SANITIZE_LEVEL 0 CACHE STRING "The level of optimisation under the sanitizers")

# The libraries were built by GCC without sanitizers, and their names and layouts must match.
set(CMAKE_CXX_FLAGS_RELEASE
    "-O${BITRASTER_SANITIZE_LEVEL} -gline-tables-only -DNDEBUG -DNDEBUG_SANITIZER -fclang-abi-compat=17")
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr
               -fno-sanitize-recover=all)
add_link_options(${sanitizers})

# The arguments after the target are its sources.
function(bitraster_sanitize target)
  target_compile_options(${target} PRIVATE ${sanitizers})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
  endif()
  list(FILTER ARGN INCLUDE REGEX "\\.cu$")
  if(ARGN)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
    target_compile_options(${target} PRIVATE ${as_cuda})
  endif()
endfunction()
