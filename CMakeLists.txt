cmake_minimum_required(VERSION 3.31)

set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "GPU architectures to hold code for")
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
option(BITRASTER_SANITIZE "With clang: the tests and the fuzzers, for the CPU, under ASan and UBSan" OFF)
project(bitraster VERSION 0.1.0 LANGUAGES C CXX)
if(NOT BITRASTER_SANITIZE)
  enable_language(CUDA)
endif()
include(CTest)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES OFF)

find_package(CUDAToolkit 13 REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(TBB CONFIG REQUIRED)

# These flags are part of the promise about bits: no operation is fused unless the source says so,
# and `fma` is an instruction.
set(host_flags -ffp-contract=off -fno-math-errno -fno-semantic-interposition -march=x86-64-v3 -Wall -Wextra
               -Wno-missing-field-initializers)
list(JOIN host_flags "," nvcc_host_flags)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${nvcc_host_flags};-fmad=false>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;--expt-relaxed-constexpr>"
  # Calling a host function from a kernel would otherwise compile, and silently do nothing.
  "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=cross-execution-space-call>")

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/*.cc core/*.cu)
if(BITRASTER_SANITIZE)
  include(tests/fuzz/sanitize.cmake)
endif()
add_library(bitraster_core STATIC ${core_sources})
# Reading the headers takes most of a file's time, so each folder is compiled as one unit.
foreach(source ${core_sources})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()
set_source_files_properties(core/device/cub_calls.cu PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(bitraster_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_include_directories(bitraster_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(bitraster_core PUBLIC absl::status absl::statusor absl::strings absl::crc32c
                                            TBB::tbb CUDA::cudart_static)
list(JOIN CMAKE_CUDA_ARCHITECTURES ", " architectures)
set_source_files_properties(core/device/device.cc PROPERTIES
                            COMPILE_DEFINITIONS BITRASTER_ARCHITECTURES="${architectures}")

find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)

file(GLOB protos CONFIGURE_DEPENDS proto/bitraster/v1/*.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(bitraster_proto STATIC)
protobuf_generate(TARGET bitraster_proto PROTOS ${protos} IMPORT_DIRS proto
                  PROTOC_OUT_DIR ${generated})
target_include_directories(bitraster_proto SYSTEM PUBLIC ${generated})
target_link_libraries(bitraster_proto PUBLIC protobuf::libprotobuf)
target_compile_options(bitraster_proto PRIVATE -O1)  # Slow to compile, and never the bottleneck.
# The generated files repeat these static names.
set_target_properties(bitraster_proto PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                      UNITY_BUILD_UNIQUE_ID BR_FILE UNITY_BUILD_CODE_BEFORE_INCLUDE [[
#define BR_PASTE(a, b) a##b
#define BR_UNIQUE(a, b) BR_PASTE(a, b)
#define schemas BR_UNIQUE(schemas_, BR_FILE)
#define _static_init2_ BR_UNIQUE(init_, BR_FILE)
#define file_default_instances BR_UNIQUE(instances_, BR_FILE)]])

# From messages to operators. Each system registers itself, so none may be left out of the link.
file(GLOB operator_sources CONFIGURE_DEPENDS server/operators.cc server/systems/*.cc)
add_library(bitraster_operators STATIC ${operator_sources})
target_compile_options(bitraster_operators PRIVATE -O1)
target_link_libraries(bitraster_operators PUBLIC bitraster_core bitraster_proto)
set_target_properties(bitraster_operators PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set(all_operators $<LINK_LIBRARY:WHOLE_ARCHIVE,bitraster_operators>)

# All that a call goes through, apart from gRPC.
set(grpc_sources access call_log call_threads grpc_call idle_calls parsing process serve service)
list(TRANSFORM grpc_sources REPLACE ".+" "server/\\0.cc")
file(GLOB engine_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} server/*.cc)
list(REMOVE_ITEM engine_sources ${grpc_sources} server/main.cc server/operators.cc)
add_library(bitraster_engine STATIC ${engine_sources})
target_compile_definitions(bitraster_engine PUBLIC BITRASTER_VERSION="${PROJECT_VERSION}")
target_compile_options(bitraster_engine PUBLIC -O1)
target_link_libraries(bitraster_engine PUBLIC ${all_operators} prometheus-cpp::core OpenSSL::Crypto absl::log)

add_library(bitraster_serving STATIC ${grpc_sources})
target_link_libraries(bitraster_serving PUBLIC bitraster_engine gRPC::grpc++ gRPC::grpc++_reflection
                      prometheus-cpp::pull absl::flags absl::flags_parse absl::log_initialize)
set_target_properties(bitraster_engine bitraster_serving PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Only the fuzzer calls the service from C++, but clang-tidy reads it from any build.
protobuf_generate(OUT_VAR client_stub PROTOS proto/bitraster/v1/service.proto IMPORT_DIRS proto
                  PROTOC_OUT_DIR ${generated} LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
                  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
add_custom_target(bitraster_client_stub DEPENDS ${client_stub})
add_dependencies(bitraster_serving bitraster_client_stub)
add_executable(bitraster-server server/main.cc)
target_link_libraries(bitraster-server PRIVATE bitraster_serving)

# The Python module, for 3.12 and later.
if(NOT BITRASTER_SANITIZE)
  find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
  find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)
  file(GLOB embedded_sources CONFIGURE_DEPENDS embedded/*.cc embedded/*.c)
  nanobind_add_module(_engine STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${embedded_sources})
  target_link_libraries(_engine PRIVATE bitraster_engine)
  # Abseil knows a type by the address of a symbol, which must be the one that its libraries see.
  set_target_properties(_engine PROPERTIES UNITY_BUILD ON CXX_VISIBILITY_PRESET default)
  set_target_properties(nanobind-static-abi3 PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

if(BUILD_TESTING)
  find_package(GTest CONFIG REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/unit/*.cc tests/unit/*.cu)
  add_executable(bitraster-tests ${test_sources})
  target_link_libraries(bitraster-tests PRIVATE bitraster_core GTest::gmock_main)
  set_target_properties(bitraster-tests PROPERTIES UNITY_BUILD ON)
  add_test(NAME unit COMMAND bitraster-tests)
  add_executable(bitraster-faulty-server tests/faulty_server/main.cc)
  target_link_libraries(bitraster-faulty-server PRIVATE bitraster_serving)
  if(BITRASTER_SANITIZE)
    add_fuzzers()
  endif()
endif()
