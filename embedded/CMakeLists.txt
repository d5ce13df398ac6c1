# The engine as a Python extension, for Python 3.12 and later.

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

file(GLOB sources CONFIGURE_DEPENDS *.cc *.c)
file(GLOB headers CONFIGURE_DEPENDS *.h)
nanobind_add_module(_engine STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
bitraster_sources(_engine ${sources})
bitraster_check_includes(_engine . DEPENDS engine FILES ${headers} ${sources})
target_link_libraries(_engine PRIVATE bitraster_engine)
# Abseil knows a type by the address of a symbol, which must be the one that its libraries see.
set_target_properties(_engine PROPERTIES CXX_VISIBILITY_PRESET default)
set_target_properties(nanobind-static-abi3 PROPERTIES UNITY_BUILD ${BITRASTER_UNITY} UNITY_BUILD_BATCH_SIZE 0)
