# The renderer as a library: it knows nothing of gRPC, Protobuf or Prometheus. Each layer may include
# only those that it depends on.

find_package(absl CONFIG REQUIRED)
find_package(TBB CONFIG REQUIRED GLOBAL)

bitraster_layer(base base LIBRARIES absl::status absl::statusor absl::strings absl::flat_hash_map CUDA::nvtx3)
bitraster_layer(numerics numerics)
foreach(target bitraster_base bitraster_numerics)
  target_compile_options(${target} PUBLIC ${BITRASTER_PUBLIC_FLAGS})
  target_compile_features(${target} PUBLIC cxx_std_20)
endforeach()

if(BITRASTER_SANITIZE)  # The fuzzers bring an OpenCudaDevice that finds no GPU.
  set(left_out EXCLUDE "/(cub_calls|cuda_device|kernel_batch|memory_kernels|short_lists)\\.c[cu]$")
endif()
bitraster_layer(device device DEPENDS base numerics ${left_out}
                LIBRARIES absl::synchronization TBB::tbb CUDA::cudart_static)
list(JOIN CMAKE_CUDA_ARCHITECTURES ", " architectures)
target_compile_definitions(bitraster_device PRIVATE BITRASTER_ARCHITECTURES="${architectures}")
# It takes a minute to compile, and seldom changes.
set_source_files_properties(device/cuda/cub_calls.cu PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(BITRASTER_SANITIZE)
  target_sources(bitraster_device PRIVATE ${PROJECT_SOURCE_DIR}/tests/fuzz/no_gpu.cc)
endif()

bitraster_layer(parallel parallel DEPENDS device)
bitraster_layer(pipeline pipeline DEPENDS parallel)
bitraster_layer(pieces pieces DEPENDS pipeline)
bitraster_layer(arrays arrays DEPENDS pipeline)
bitraster_layer(geometry geometry DEPENDS arrays)
bitraster_layer(camera camera DEPENDS arrays)
bitraster_layer(losses losses DEPENDS geometry)

bitraster_layer(mesh mesh DEPENDS camera geometry)
bitraster_layer(pbr pbr DEPENDS mesh)
bitraster_layer(spheres spheres DEPENDS camera)
bitraster_layer(gaussians gaussians DEPENDS camera)
bitraster_layer(tets tets DEPENDS camera losses)
bitraster_layer(volume volume DEPENDS camera)
bitraster_layer(distance distance DEPENDS arrays)

# A fit knows operators only through their contract, so it depends on no system.
bitraster_layer(optimize optimize DEPENDS geometry pieces LIBRARIES absl::crc32c)

get_directory_property(layers BUILDSYSTEM_TARGETS)
list(FILTER layers EXCLUDE REGEX "_includes$")
add_library(bitraster_core INTERFACE)
add_library(bitraster::core ALIAS bitraster_core)
target_link_libraries(bitraster_core INTERFACE ${layers})
set_target_properties(bitraster_core PROPERTIES EXPORT_NAME core BITRASTER_FOLDERS core)

# `cmake --install` makes a package for find_package(bitraster).
include(CMakePackageConfigHelpers)
set(package lib/cmake/bitraster)
install(TARGETS bitraster_core ${layers} EXPORT bitraster ARCHIVE DESTINATION lib
        FILE_SET HEADERS DESTINATION include/bitraster)
install(EXPORT bitraster NAMESPACE bitraster:: FILE bitraster-targets.cmake DESTINATION ${package})
write_basic_package_version_file(bitraster-config-version.cmake COMPATIBILITY ExactVersion)
install(FILES ${PROJECT_SOURCE_DIR}/cmake/bitraster-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/bitraster-config-version.cmake DESTINATION ${package})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/bitraster)
