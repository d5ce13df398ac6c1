// Fuzzes the service, through a channel within this process.
//
// An input is one byte that picks the method, and then its messages, each after its length as a
// varint; or else a call's headers, as headers.h describes. No call may end in INTERNAL or UNKNOWN,
// and a unary one must repeat its own result.

#include <google/protobuf/util/delimited_message_util.h>
#include <grpcpp/grpcpp.h>
#include <openssl/crypto.h>

#include <iostream>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "bitraster/v1/service.grpc.pb.h"
#include "server/service.h"
#include "tests/fuzz/headers.h"
#include "tests/fuzz/mutate.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace bitraster {
namespace {

namespace protobuf = google::protobuf;
using Stub = v1::RendererService::Stub;

enum Rpc : uint8_t {
  kRender,
  kBackward,
  kBackwardStream,
  kOptimize,
  kCheck,
  kHeadersOnly,
  kMethodCount
};

constexpr int64_t kMemoryLimit = 8 << 20;  // It also keeps each kernel short.

std::vector<Siblings> OneDevice() {
  // Once OpenSSL has cleaned up, threads that end no longer free its state.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  absl::InitializeLog();
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
  std::vector<Siblings> devices(1);
  devices[0].push_back(OpenCpuDevice({.thread_count = 1, .memory_limit = kMemoryLimit}));
  return devices;
}

std::string SocketName() { return "bitraster-fuzz-" + std::to_string(getpid()); }

Stub& Client() {
  // It stops at exit, before leaks are looked for.
  static struct {
    Engine engine{OneDevice(),
                  {.host_memory_limit = 4 * kMemoryLimit, .max_upload_size = kMemoryLimit}};
    Access access = *Access::Load({});
    Service service{engine, access};
    std::unique_ptr<grpc::Server> server =
        grpc::ServerBuilder()
            .AddListeningPort("unix-abstract:" + SocketName(), access.credentials())
            .RegisterService(&service)
            .BuildAndStart();
    std::unique_ptr<Stub> stub = v1::RendererService::NewStub(server->InProcessChannel({}));
  } host;
  return *host.stub;
}

void Expect(bool condition, std::string_view complaint) {
  if (condition) return;
  std::cerr << "the server misbehaved: " << complaint << '\n';
  std::abort();
}

void ExpectExplained(int code, std::string_view message) {
  Expect(code != grpc::INTERNAL && code != grpc::UNKNOWN, message);
}

template <typename Call>
grpc::Status Try(const Call& call) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
  grpc::Status status = call(context);
  ExpectExplained(status.error_code(), status.error_message());
  return status;
}

template <typename Request>
std::vector<Request> Parse(std::string_view bytes) {
  protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  std::vector<Request> requests;
  for (Request request;
       protobuf::util::ParseDelimitedFromZeroCopyStream(&request, &stream, nullptr);)
    requests.push_back(std::exchange(request, {}));
  return requests;
}

template <typename Request, typename Response>
void CallTwice(std::string_view bytes,
               grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*)) {
  for (Request& request : Parse<Request>(bytes)) {
    Response first, second;
    if (!Try([&](auto& context) { return (Client().*method)(&context, request, &first); }).ok())
      continue;
    request.mutable_options()->set_schedule_seed(request.options().schedule_seed() + 1);
    if (!Try([&](auto& context) { return (Client().*method)(&context, request, &second); }).ok())
      continue;
    Expect(first.fingerprint() == second.fingerprint(), "two runs differ");
  }
}

void Check(std::string_view bytes) {
  for (v1::CheckDeterminismRequest& request : Parse<v1::CheckDeterminismRequest>(bytes)) {
    v1::CheckDeterminismResponse response;
    Try([&](auto& context) { return Client().CheckDeterminism(&context, request, &response); });
    Expect(!response.has_difference(), response.difference().DebugString());
  }
}

template <typename Request, typename Response>
void Converse(std::string_view bytes, std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> (
                                          Stub::*method)(grpc::ClientContext*)) {
  Try([&](auto& context) {
    const auto stream = (Client().*method)(&context);
    std::thread writer([&] {
      for (const Request& request : Parse<Request>(bytes)) stream->Write(request);
      stream->WritesDone();
    });
    for (Response reply; stream->Read(&reply);) {
      if constexpr (requires { reply.done(); })
        ExpectExplained(static_cast<int>(reply.done().error_code()), reply.done().error_message());
    }
    writer.join();
    return stream->Finish();
  });
}

template <typename Request>
std::string Mutate(std::string_view bytes, std::mt19937& random) {
  std::vector<Request> requests = Parse<Request>(bytes);
  if (requests.empty()) requests.emplace_back();
  MutateField(requests[random() % 2 == 0 ? 0 : random() % requests.size()], random);
  std::ostringstream stream;
  for (const Request& request : requests)
    protobuf::util::SerializeDelimitedToOstream(request, &stream);
  return stream.str();
}

std::string_view MessagesOf(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data) + 1, size - 1};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const int method = data[0] % kMethodCount;
  if (method == kRender) CallTwice(MessagesOf(data, size), &Stub::Render);
  if (method == kBackward) CallTwice(MessagesOf(data, size), &Stub::Backward);
  if (method == kBackwardStream) Converse(MessagesOf(data, size), &Stub::BackwardStream);
  if (method == kOptimize) Converse(MessagesOf(data, size), &Stub::Optimize);
  if (method == kCheck) Check(MessagesOf(data, size));
  if (method == kHeadersOnly) {
    Client();
    Expect(CallWithHeaders(SocketName(), MessagesOf(data, size)), "it did not answer");
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::mt19937 random(seed);
  if (size == 0 || data[0] % kMethodCount == kHeadersOnly || random() % 8 == 0)
    return LLVMFuzzerMutate(data, size, max_size);
  constexpr std::string (*kMutators[])(std::string_view, std::mt19937&) = {
      Mutate<v1::RenderRequest>, Mutate<v1::BackwardRequest>, Mutate<v1::BackwardStreamRequest>,
      Mutate<v1::OptimizeRequest>, Mutate<v1::CheckDeterminismRequest>};
  const std::string mutated = kMutators[data[0] % kMethodCount](MessagesOf(data, size), random);
  if (mutated.size() >= max_size) return size;
  return 1 + mutated.copy(reinterpret_cast<char*>(data) + 1, mutated.size());
}

}  // namespace bitraster
