#include "server/serve.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <malloc.h>
#include <prometheus/exposer.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "core/device/status_macros.h"
#include "server/service.h"

ABSL_FLAG(std::string, listen, "127.0.0.1:50051",
          "Where to serve gRPC: HOST:PORT, or unix:PATH. Port 0 takes a free one.");
ABSL_FLAG(std::string, metrics_listen, "127.0.0.1:9464",
          "Where to serve /metrics: HOST:PORT, or empty for nowhere.");
ABSL_FLAG(std::vector<std::string>, device, {"auto"},
          "cpu, cuda:N, several of those with commas, or auto: the first GPU, and the CPU only if "
          "there is none.");
ABSL_FLAG(uint16_t, lanes, 0,
          "Jobs that each device runs side by side. 0: four on a GPU, one on a CPU.");
ABSL_FLAG(uint16_t, threads, 0, "Threads for the CPU device. 0: every core.");
ABSL_FLAG(uint32_t, memory_limit_mb, 0,
          "Device memory to use, in MiB. 0: nine tenths of a GPU's, or half the host's.");
ABSL_FLAG(uint32_t, cache_mb, 0,
          "Device memory for cached tensors, in MiB. 0: a quarter of the limit.");
ABSL_FLAG(uint16_t, profile_every, 16,
          "Time the kernels of one job in this many, for /metrics. 0: never.");
ABSL_FLAG(double, audit_fraction, 0,
          "The share of Render and Backward calls to run again and compare, from 0 to 1.");
ABSL_FLAG(uint16_t, max_calls, 256,
          "Calls that may be in progress or waiting. More are refused at once.");
ABSL_FLAG(uint16_t, max_fits, 64, "Fits that may be open. More are refused at once.");
ABSL_FLAG(uint32_t, max_upload_mb, 0,
          "Host memory for all calls' streamed tensors, in MiB. 0: half of the host's.");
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

namespace bitraster {
namespace {

// Mapping and faulting in fresh pages for every large tensor costs more than copying it.
void KeepFreedPages() {
  constexpr int kKeptSize = 1 << 30;
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, kKeptSize);
  mallopt(M_ARENA_MAX, 1);  // Only the main arena can hold blocks of any size.
}

// Call it before any thread starts, so that all of them inherit the mask.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void StopWhenStdinCloses() {
  std::thread([] {
    for (char ignored = 0; read(STDIN_FILENO, &ignored, 1) > 0;) {
    }
    kill(getpid(), SIGTERM);
  }).detach();
}

std::string WithPort(const std::string& address, int port) {
  return address.starts_with("unix")
             ? address
             : absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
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

absl::StatusOr<Lanes> OpenLanes(DeviceOpener open, const std::string& id) {
  // Short calls keep the host busier than the GPU, and more lanes than this gain nothing.
  constexpr int kGpuLanes = 4;
  DeviceOptions options{absl::GetFlag(FLAGS_threads),
                        int64_t{absl::GetFlag(FLAGS_memory_limit_mb)} << 20};
  Lanes lanes;
  BR_ASSIGN_OR_RETURN(lanes.emplace_back(), open(id, options));
  Device& first = *lanes[0];
  BR_RETURN_IF_ERROR(CheckBeforeUse(first));
  int count = absl::GetFlag(FLAGS_lanes);
  if (count == 0) count = first.info().is_gpu ? kGpuLanes : 1;
  options.sibling = &first;
  while (std::ssize(lanes) < count) {
    BR_ASSIGN_OR_RETURN(lanes.emplace_back(), open(first.info().id, options));
  }
  return lanes;
}

absl::StatusOr<std::vector<Lanes>> OpenDevices(DeviceOpener open) {
  if (absl::GetFlag(FLAGS_lanes) > kMaxLanes)
    return absl::InvalidArgumentError(absl::StrCat("--lanes: the limit is ", kMaxLanes));
  std::vector<Lanes> devices;
  for (const std::string& id : absl::GetFlag(FLAGS_device)) {
    BR_ASSIGN_OR_RETURN(devices.emplace_back(), OpenLanes(open, id));
    const DeviceInfo& info = devices.back()[0]->info();
    std::cout << "bitraster " << BITRASTER_VERSION << " on " << info.id << " (" << info.name
              << ")\n";
  }
  if (devices.empty()) return absl::InvalidArgumentError("--device: name at least one");
  return devices;
}

absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(Service& service, const Access& access) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  const std::string address = absl::GetFlag(FLAGS_listen);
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
  builder.SetMaxReceiveMessageSize(kMaxMessageSize);
  builder.RegisterService(&service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address,
                     ": choose a free address with --listen, and check any TLS files"));
  }
  server->GetHealthCheckService()->SetServingStatus(v1::RendererService::service_full_name(), true);
  std::cout << "listening on " << WithPort(address, port) << '\n' << std::flush;
  return server;
}

absl::Status Serve(DeviceOpener open) {
  const sigset_t stop_signals = BlockStopSignals();
  EngineOptions options{.worker = {absl::GetFlag(FLAGS_profile_every)},
                        .cache_size = int64_t{absl::GetFlag(FLAGS_cache_mb)} << 20,
                        .max_calls = absl::GetFlag(FLAGS_max_calls),
                        .max_fits = absl::GetFlag(FLAGS_max_fits),
                        .max_upload_size = int64_t{absl::GetFlag(FLAGS_max_upload_mb)} << 20,
                        .audit_fraction = absl::GetFlag(FLAGS_audit_fraction)};
  if (options.max_upload_size == 0)
    options.max_upload_size = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE) / 2;
  if (!(options.audit_fraction >= 0 && options.audit_fraction <= 1))
    return absl::InvalidArgumentError("--audit_fraction: must lie in [0, 1]");
  // A CUDA context does not recover from a fault. Only a new process helps.
  absl::Mutex mutex;
  absl::Status fault;  // Guarded by `mutex`.
  options.worker.on_fault = [&](const absl::Status& status) {
    const absl::MutexLock lock(mutex);
    fault.Update(status);
    kill(getpid(), SIGTERM);
  };

  BR_ASSIGN_OR_RETURN(const Access access, LoadAccess());
  BR_ASSIGN_OR_RETURN(std::vector<Lanes> devices, OpenDevices(open));
  Engine engine(std::move(devices), options);
  BR_ASSIGN_OR_RETURN(const auto exposer, ServeMetrics(engine.metrics()));
  Service service(engine, access);
  BR_ASSIGN_OR_RETURN(const std::unique_ptr<grpc::Server> server, Listen(service, access));

  if (absl::GetFlag(FLAGS_exit_with_stdin)) StopWhenStdinCloses();
  int received = 0;
  sigwait(&stop_signals, &received);
  server->GetHealthCheckService()->Shutdown();
  engine.Drain();
  server->Shutdown(std::chrono::system_clock::now() +
                   std::chrono::seconds(absl::GetFlag(FLAGS_drain_seconds)));
  const absl::MutexLock lock(mutex);
  return fault;
}

}  // namespace

int ServerMain(int argc, char** argv, DeviceOpener open) {
  absl::SetProgramUsageMessage(
      "A differentiable renderer that gives the same bits on every device.");
  absl::SetFlagsUsageConfig(
      {.contains_help_flags =
           [](std::string_view file) { return file.ends_with("server/serve.cc"); },
       .version_string = [] { return "bitraster-server " BITRASTER_VERSION "\n"; }});
  const std::vector<char*> positional = absl::ParseCommandLine(argc, argv);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  KeepFreedPages();
  const absl::Status status = positional.size() > 1
                                  ? absl::InvalidArgumentError(absl::StrCat(
                                        "unexpected argument ", positional[1], ": see --help"))
                                  : Serve(open);
  if (!status.ok()) std::cerr << "bitraster-server: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace bitraster
