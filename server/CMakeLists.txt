# The engine behind gRPC.

find_package(absl CONFIG REQUIRED)

# A program links either the engine's static libraries or the shared one.
bitraster_layer(server . COMPILES_WITH engine EXCLUDE "/main\\.cc$"
                LIBRARIES gRPC::grpc++ gRPC::grpc++_reflection prometheus-cpp::pull absl::flags
                          absl::flags_parse absl::log_initialize)

if(TARGET bitraster_shared)
  add_executable(bitraster-server)
  bitraster_sources(bitraster-server main.cc)
  target_link_libraries(bitraster-server PRIVATE bitraster_server bitraster_shared)

  add_executable(bitraster-health)
  bitraster_sources(bitraster-health probe/main.cc)
  target_link_libraries(bitraster-health PRIVATE gRPC::grpc++ protobuf::libprotobuf)
endif()
