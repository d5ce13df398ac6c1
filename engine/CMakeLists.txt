# A call without its transport.

find_package(absl CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED GLOBAL)

bitraster_layer(engine . DEPENDS core LIBRARIES bitraster_proto prometheus-cpp::core OpenSSL::Crypto absl::log)
target_compile_definitions(bitraster_engine PUBLIC BITRASTER_VERSION="${PROJECT_VERSION}")
