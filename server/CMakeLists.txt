# The engine behind gRPC.

find_package(absl CONFIG REQUIRED)

bitraster_layer(server . DEPENDS engine EXCLUDE "/main\\.cc$"
                LIBRARIES gRPC::grpc++ gRPC::grpc++_reflection prometheus-cpp::pull absl::flags
                          absl::flags_parse absl::log_initialize)

add_executable(bitraster-server)
bitraster_sources(bitraster-server main.cc)
target_link_libraries(bitraster-server PRIVATE bitraster_server)
