find_package(Protobuf CONFIG REQUIRED GLOBAL)
find_package(gRPC CONFIG REQUIRED GLOBAL)

file(GLOB protos CONFIGURE_DEPENDS bitraster/v1/*.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

add_library(bitraster_proto STATIC)
protobuf_generate(TARGET bitraster_proto PROTOS ${protos} IMPORT_DIRS . PROTOC_OUT_DIR ${generated})
target_include_directories(bitraster_proto SYSTEM PUBLIC ${generated})
target_link_libraries(bitraster_proto PUBLIC protobuf::libprotobuf)
# Generated messages are slow to compile, and never the bottleneck.
target_compile_options(bitraster_proto PRIVATE $<IF:$<BOOL:${BITRASTER_SANITIZE}>,-O0,-O1>)
target_precompile_headers(bitraster_proto PRIVATE <google/protobuf/descriptor.pb.h>)

# The server takes raw messages and needs no stub. The fuzzer calls it through this one.
add_library(bitraster_client_stub STATIC EXCLUDE_FROM_ALL)
protobuf_generate(OUT_VAR stub PROTOS bitraster/v1/service.proto IMPORT_DIRS . PROTOC_OUT_DIR ${generated}
                  LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
                  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
target_sources(bitraster_client_stub PRIVATE ${stub})
target_link_libraries(bitraster_client_stub PUBLIC bitraster_proto gRPC::grpc++)
# clang-tidy reads the fuzzer in any build, so the stub's source is always written.
add_custom_target(bitraster_client_stub_source DEPENDS ${stub})
add_dependencies(bitraster_proto bitraster_client_stub_source)
