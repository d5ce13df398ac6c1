// bitraster-health ADDRESS: exits with 0 if the server there says that it is serving, else with 1.
// It is the container's health check, and speaks plain text: see the server's --health_listen.

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>

#include <chrono>
#include <future>
#include <iostream>
#include <string>

namespace {

constexpr std::chrono::seconds kDeadline(3);

// gRPC installs no header for the health service. Its request is a string in field 1, and its reply
// an enum in field 1, so these have the same bytes.
using Request = google::protobuf::StringValue;
using Reply = google::protobuf::Int32Value;
constexpr int kServing = 1;

grpc::Status Check(const std::string& address, Reply& reply) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // Containers often inherit http_proxy.
  grpc::TemplatedGenericStub<Request, Reply> stub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kDeadline);
  const Request whole_server;
  std::promise<grpc::Status> done;
  stub.UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &whole_server, &reply,
                 [&](grpc::Status status) { done.set_value(std::move(status)); });
  return done.get_future().get();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "usage: bitraster-health HOST:PORT\n";
    return 1;  // Docker reserves 2.
  }
  Reply reply;
  const grpc::Status status = Check(argv[1], reply);
  const bool is_serving = status.ok() && reply.value() == kServing;
  if (status.ok()) {
    std::cout << (is_serving ? "SERVING" : "NOT_SERVING") << '\n';
  } else {
    std::cout << "no answer from " << argv[1] << ": " << status.error_message()
              << "\nIf the server uses TLS, name the address of its --health_listen.\n";
  }
  return is_serving ? 0 : 1;
}
