#include "server/serve.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <prometheus/exposer.h>

#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "core/base/status_macros.h"
#include "server/devices.h"
#include "server/health.h"
#include "server/limits.h"
#include "server/process.h"
#include "server/service.h"

ABSL_FLAG(std::string, listen, "127.0.0.1:50051",
          "Where to serve gRPC: HOST:PORT, or unix:PATH. Port 0 takes a free one.");
ABSL_FLAG(std::string, metrics_listen, "127.0.0.1:9464",
          "Where to serve /metrics: HOST:PORT, or empty for nowhere.");
ABSL_FLAG(std::string, health_listen, "",
          "Where else to serve gRPC's health checks, without TLS: HOST:PORT, or unix:PATH.");
ABSL_FLAG(uint16_t, drain_seconds, 20, "How long calls in progress may take after SIGTERM.");
ABSL_FLAG(std::string, tls_cert, "", "A PEM file with the server's certificate chain.");
ABSL_FLAG(std::string, tls_key, "", "A PEM file with its private key.");
ABSL_FLAG(std::string, tls_client_ca, "",
          "A PEM file of authorities. Clients must then show a certificate from one.");
ABSL_FLAG(std::string, tokens, "",
          "A file with a bearer token on each line. Clients must then send one.");
ABSL_FLAG(bool, allow_unauthenticated, false,
          "Listen beyond loopback with neither --tls_client_ca nor --tokens.");
ABSL_FLAG(bool, exit_with_stdin, false,
          "Stop when standard input closes, so as not to outlive a parent process.");
ABSL_FLAG(int32_t, exit_with_pid, 0,
          "Stop at once, ending any calls, when the process with this id has ended. 0: none.");

namespace bitraster {
namespace {

std::string WithPort(const std::string& address, int port) {
  return address.starts_with("unix")
             ? address
             : absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

// `server` may be null.
void SetServing(grpc::Server* server, bool is_serving) {
  if (server == nullptr) return;
  server->GetHealthCheckService()->SetServingStatus("", is_serving);
  server->GetHealthCheckService()->SetServingStatus(kServiceName, is_serving);
}

absl::StatusOr<std::unique_ptr<prometheus::Exposer>> ServeMetrics(const Metrics& metrics) {
  const std::string address = absl::GetFlag(FLAGS_metrics_listen);
  if (address.empty()) return nullptr;
  try {
    auto exposer = std::make_unique<prometheus::Exposer>(address);
    exposer->RegisterCollectable(metrics.registry());
    std::cout << "metrics on http://" << WithPort(address, exposer->GetListeningPorts().at(0))
              << "/metrics\n";
    return exposer;
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat("cannot serve metrics on ", address,
                                               ": choose a free port with --metrics_listen"));
  }
}

absl::StatusOr<std::unique_ptr<grpc::Server>> ServeHealth() {
  const std::string address = absl::GetFlag(FLAGS_health_listen);
  if (address.empty()) return nullptr;
  if (address == absl::GetFlag(FLAGS_listen) && !address.ends_with(":0"))
    return absl::InvalidArgumentError("--health_listen must differ from --listen");
  int port = 0;
  BR_ASSIGN_OR_RETURN(std::unique_ptr<grpc::Server> server, ListenForHealthChecks(address, port));
  SetServing(server.get(), false);
  std::cout << "health checks on " << WithPort(address, port) << '\n';
  return server;
}

absl::StatusOr<Access> LoadAccess() {
  BR_ASSIGN_OR_RETURN(
      Access access,
      Access::Load({absl::GetFlag(FLAGS_tls_cert), absl::GetFlag(FLAGS_tls_key),
                    absl::GetFlag(FLAGS_tls_client_ca), absl::GetFlag(FLAGS_tokens)}));
  const std::string address = absl::GetFlag(FLAGS_listen);
  if (access.authenticates() || IsLocalAddress(address) ||
      absl::GetFlag(FLAGS_allow_unauthenticated))
    return access;
  return absl::FailedPreconditionError(absl::StrCat(
      "anyone who reaches ", address,
      " could use this server: give --tokens or --tls_client_ca, or else --allow_unauthenticated"));
}

absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(Service& service, const Access& access,
                                                     int64_t host_size, grpc::Server* health) {
  const std::string address = absl::GetFlag(FLAGS_listen);
  BR_RETURN_IF_ERROR(CheckCanListen(address, "--listen"));
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, access.credentials(), &port);
  // Two servers would otherwise share a port unseen.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A fit waits for its client for as long as it likes, so pings must find one that has vanished.
  constexpr int kPingMilliseconds = 20'000;
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kPingMilliseconds / 2);
  LimitGrpc(builder, host_size);
  RefuseLargeHealthChecks(builder);
  builder.RegisterService(&service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address,
                     ": choose a free address with --listen, and check any TLS files"));
  }
  SetServing(server.get(), true);
  SetServing(health, true);
  std::cout << "listening on " << WithPort(address, port) << '\n' << std::flush;
  return server;
}

absl::Status Serve(DeviceOpener open, int64_t host_size) {
  BlockStopSignals();
  if (absl::GetFlag(FLAGS_exit_with_pid) < 0)
    return absl::InvalidArgumentError("--exit_with_pid: must not be negative");
  BR_ASSIGN_OR_RETURN(const Access access, LoadAccess());
  BR_ASSIGN_OR_RETURN(std::vector<Siblings> devices, OpenDevices(open, host_size));
  BR_ASSIGN_OR_RETURN(EngineOptions options, ChooseLimits(devices, host_size));
  LimitKeptHostBlocks(options.host_memory_limit / 4);
  // A CUDA context does not recover from a fault. Only a new process helps.
  absl::Mutex mutex;
  absl::Status fault;  // Guarded by `mutex`.
  options.worker.on_fault = [&](const absl::Status& status) {
    const absl::MutexLock lock(mutex);
    fault.Update(status);
    RequestStop();
  };

  Engine engine(std::move(devices), options);
  BR_ASSIGN_OR_RETURN(const auto exposer, ServeMetrics(engine.metrics()));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  BR_ASSIGN_OR_RETURN(const std::unique_ptr<grpc::Server> health, ServeHealth());
  // Without a deadline, its destructor would wait for every client that watches.
  const absl::Cleanup stop_health = [&] {
    if (health != nullptr) health->Shutdown(std::chrono::system_clock::now());
  };
  Service service(engine, access);
  BR_ASSIGN_OR_RETURN(const std::unique_ptr<grpc::Server> server,
                      Listen(service, access, host_size, health.get()));

  if (absl::GetFlag(FLAGS_exit_with_stdin)) RequestStopWhenStdinCloses();
  const bool drains = WaitForStop(absl::GetFlag(FLAGS_exit_with_pid)) == StopCause::kSignal;
  server->GetHealthCheckService()->Shutdown();
  SetServing(health.get(), false);
  const absl::Duration grace_period =
      absl::Seconds(drains ? absl::GetFlag(FLAGS_drain_seconds) : 0);
  engine.Drain(grace_period);
  // Calls that the engine stops can say why. gRPC then cancels those that wait for their clients.
  constexpr absl::Duration kTimeToSayWhy = absl::Milliseconds(300);
  server->Shutdown(absl::ToChronoTime(absl::Now() + grace_period + kTimeToSayWhy));
  const absl::MutexLock lock(mutex);
  return fault;
}

}  // namespace

int ServerMain(int argc, char** argv, DeviceOpener open, int64_t host_memory_size) {
  absl::SetProgramUsageMessage(
      "A differentiable renderer that gives the same bits on every device.");
  absl::SetFlagsUsageConfig(
      {.contains_help_flags =
           [](std::string_view file) {
             return file.substr(0, file.rfind('/')).ends_with("server");
           },
       .version_string = [] { return "bitraster-server " BITRASTER_VERSION "\n"; }});
  const std::vector<char*> positional = absl::ParseCommandLine(argc, argv);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  const absl::Status status = positional.size() > 1
                                  ? absl::InvalidArgumentError(absl::StrCat(
                                        "unexpected argument ", positional[1], ": see --help"))
                                  : Serve(open, host_memory_size);
  if (!status.ok()) std::cerr << "bitraster-server: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace bitraster
