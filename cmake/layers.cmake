# How this project's own code is compiled, and how a folder becomes a layer.

# The flags for floats are part of the promise about bits: no operation is fused unless the source
# says so, and `fma` is an instruction. The headers hold formulas, so users of `core` get them too.
set(float_flags -ffp-contract=off -fno-math-errno -march=x86-64-v3)
list(JOIN float_flags "," float_flags_for_nvcc)
set(BITRASTER_PUBLIC_FLAGS
    "$<$<COMPILE_LANGUAGE:CXX>:${float_flags}>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${float_flags_for_nvcc};-fmad=false>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;--expt-relaxed-constexpr>"
    # Each unit keeps its own kernels, as is the default from CUDA 13.
    "$<$<COMPILE_LANGUAGE:CUDA>:-static-global-template-stub=true;-device-entity-has-hidden-visibility=true>"
    # Calling a host function from a kernel would otherwise compile, and silently do nothing.
    "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=cross-execution-space-call>")

set(host_flags -fno-semantic-interposition -Wall -Wextra -Wno-missing-field-initializers)
list(JOIN host_flags "," host_flags_for_nvcc)
set(BITRASTER_PRIVATE_FLAGS "$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>"
                            "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${host_flags_for_nvcc}>"
                            "$<$<COMPILE_LANGUAGE:CUDA>:-Wno-deprecated-gpu-targets>")

# Gives a target the sources, the warnings and the unity setting.
function(bitraster_sources target)
  target_sources(${target} PRIVATE ${ARGN})
  target_compile_options(${target} PRIVATE ${BITRASTER_PRIVATE_FLAGS})
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR "${BITRASTER_WERROR}"
                        UNITY_BUILD ${BITRASTER_UNITY} UNITY_BUILD_MODE GROUP)
  # Reading the headers takes most of a file's time, which is what a unity build saves.
  foreach(source ${ARGN})
    cmake_path(ABSOLUTE_PATH source NORMALIZE OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
  if(BITRASTER_SANITIZE)
    bitraster_sanitize(${target} ${ARGN})
  endif()
endfunction()

# Fails the build if one of FILES includes a header of a layer that is not among DEPENDS or below them.
# Include paths start at the root, so the compiler alone would not notice.
function(bitraster_check_includes target folder)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "DEPENDS;FILES")
  cmake_path(ABSOLUTE_PATH folder NORMALIZE)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  string(REGEX REPLACE "/$" "" allowed ${folder})
  foreach(layer ${arg_DEPENDS})
    get_target_property(below bitraster_${layer} BITRASTER_FOLDERS)
    list(APPEND allowed ${below})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set_target_properties(${target} PROPERTIES BITRASTER_FOLDERS "${allowed}")
  set(script ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake)
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${target}.checked)
  add_custom_command(OUTPUT ${stamp} DEPENDS ${arg_FILES} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DALLOWED=${allowed}" "-DFILES=${arg_FILES}" -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp})
  add_custom_target(${target}_includes DEPENDS ${stamp})
  add_dependencies(${target} ${target}_includes)
endfunction()

# Makes the library bitraster_NAME of all that lies in `folder`, so a new file needs no line here.
# DEPENDS names the layers below it, and LIBRARIES what it needs from outside. COMPILES_WITH names
# layers below it that are left for each program to link.
function(bitraster_layer name folder)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "DEPENDS;COMPILES_WITH;LIBRARIES;EXCLUDE")
  set(target bitraster_${name})
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${folder}/*.h)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/*.cu)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  add_library(${target} STATIC)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  bitraster_sources(${target} ${sources})
  target_sources(${target} PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR} FILES ${headers})
  list(TRANSFORM arg_DEPENDS PREPEND bitraster_ OUTPUT_VARIABLE below)
  target_link_libraries(${target} PUBLIC ${below} ${arg_LIBRARIES})
  foreach(layer ${arg_COMPILES_WITH})
    target_link_libraries(${target} PUBLIC $<COMPILE_ONLY:bitraster_${layer}>)
  endforeach()
  bitraster_check_includes(${target} ${folder} DEPENDS ${arg_DEPENDS} ${arg_COMPILES_WITH}
                           FILES ${headers} ${sources})
endfunction()
