# What find_package(bitraster) reads. It gives the target bitraster::core.

include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
find_dependency(TBB CONFIG)
find_dependency(CUDAToolkit 12.9)
include(${CMAKE_CURRENT_LIST_DIR}/bitraster-targets.cmake)
