# The engine as a Python extension.

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

file(GLOB sources CONFIGURE_DEPENDS *.cc *.c)
file(GLOB headers CONFIGURE_DEPENDS *.h)

# One module serves Python 3.12 and later, through the stable ABI.
nanobind_add_module(_engine STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
bitraster_sources(_engine ${sources})
bitraster_check_includes(_engine . DEPENDS engine FILES ${headers} ${sources})
target_link_libraries(_engine PRIVATE bitraster_shared)
# Abseil knows a type by the address of a symbol, which must be the one that its libraries see.
set_target_properties(_engine PROPERTIES CXX_VISIBILITY_PRESET default)
set_target_properties(nanobind-static-abi3 PROPERTIES UNITY_BUILD ${BITRASTER_UNITY} UNITY_BUILD_BATCH_SIZE 0)

# Earlier Pythons' stable ABI lacks what nanobind needs, so each gets a module of its own.
# nanobind_add_module knows only one Python, so these compile nanobind's source themselves.
set(BITRASTER_OLDER_PYTHONS "" CACHE STRING "The include folders of Pythons before 3.12, such as include/python3.10")
add_custom_target(older_engines)
foreach(include ${BITRASTER_OLDER_PYTHONS})
  string(REGEX REPLACE ".*python3\\.([0-9]+)$" "3\\1" version ${include})
  add_library(nanobind_${version} STATIC EXCLUDE_FROM_ALL ${NB_DIR}/src/nb_combined.cpp)
  target_include_directories(nanobind_${version} SYSTEM PUBLIC ${include} ${NB_DIR}/include
                             PRIVATE ${NB_DIR}/ext/robin_map/include)
  target_compile_definitions(nanobind_${version} PRIVATE NB_COMPACT_ASSERTIONS)
  target_compile_options(nanobind_${version} PRIVATE -fno-strict-aliasing -fvisibility=hidden)

  add_library(_engine_${version} MODULE EXCLUDE_FROM_ALL)
  bitraster_sources(_engine_${version} ${sources})
  target_link_libraries(_engine_${version} PRIVATE nanobind_${version} bitraster_shared)
  set_target_properties(_engine_${version} PROPERTIES PREFIX "" OUTPUT_NAME _engine
                        SUFFIX .cpython-${version}-x86_64-linux-gnu.so)
  add_dependencies(older_engines _engine_${version})
endforeach()
