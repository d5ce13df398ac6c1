# A call without its transport.

find_package(absl CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED GLOBAL)

bitraster_layer(engine . DEPENDS core LIBRARIES bitraster_proto prometheus-cpp::core OpenSSL::Crypto absl::log)
target_compile_definitions(bitraster_engine PUBLIC BITRASTER_VERSION="${PROJECT_VERSION}")

# The kernels for every GPU are large, so the server and each Python's extension share one copy.
if(NOT BITRASTER_SANITIZE)
  get_target_property(layers bitraster_core INTERFACE_LINK_LIBRARIES)
  add_library(bitraster_shared SHARED)
  foreach(layer ${layers} bitraster_proto bitraster_engine)
    target_sources(bitraster_shared PRIVATE $<TARGET_OBJECTS:${layer}>)
    get_target_property(libraries ${layer} LINK_LIBRARIES)
    if(libraries)
      list(FILTER libraries EXCLUDE REGEX "^(bitraster_|CUDA::)")
      target_link_libraries(bitraster_shared PUBLIC ${libraries})
    endif()
  endforeach()
  target_link_libraries(bitraster_shared PRIVATE CUDA::cudart_static
                                         INTERFACE $<COMPILE_ONLY:bitraster_engine>)
  target_link_options(bitraster_shared PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
  set_target_properties(bitraster_shared PROPERTIES OUTPUT_NAME bitraster LINKER_LANGUAGE CXX)
endif()
