#include "server/serve.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <prometheus/exposer.h>

#include <iostream>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "core/device/status_macros.h"
#include "server/message_stream.h"
#include "server/process.h"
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
ABSL_FLAG(uint32_t, host_memory_mb, 0,
          "Host memory for all calls' requests and results, in MiB. 0: a quarter of the host's, or "
          "if that is less, twice the devices' limits but at least 1024.");
ABSL_FLAG(uint16_t, stall_seconds, 60,
          "How long a call may wait for its client to move data, or for memory. 0: no limit.");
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

int64_t Bytes(const absl::Flag<uint32_t>& mebibytes) {
  return int64_t{absl::GetFlag(mebibytes)} << 20;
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

absl::StatusOr<Lanes> OpenLanes(DeviceOpener open, const std::string& id, DeviceOptions options) {
  // Short calls keep the host busier than the GPU, and more lanes than this gain nothing.
  constexpr int kGpuLanes = 4;
  Lanes lanes;
  BR_ASSIGN_OR_RETURN(lanes.emplace_back(), open(id, options));
  Device& first = *lanes[0];
  const absl::Status checked = CheckBeforeUse(first);
  if (first.is_out_of_memory())
    return WithContext("the self-check at start-up does not fit: raise --memory_limit_mb", checked);
  BR_RETURN_IF_ERROR(checked);
  int count = absl::GetFlag(FLAGS_lanes);
  if (count == 0) count = first.info().is_gpu ? kGpuLanes : 1;
  options.sibling = &first;
  while (std::ssize(lanes) < count) {
    BR_ASSIGN_OR_RETURN(lanes.emplace_back(), open(first.info().id, options));
  }
  return lanes;
}

absl::StatusOr<std::vector<Lanes>> OpenDevices(DeviceOpener open, int64_t host_size) {
  if (absl::GetFlag(FLAGS_lanes) > kMaxLanes)
    return absl::InvalidArgumentError(absl::StrCat("--lanes: the limit is ", kMaxLanes));
  const std::vector<std::string> ids = absl::GetFlag(FLAGS_device);
  const DeviceOptions options{
      .thread_count = absl::GetFlag(FLAGS_threads),
      .memory_limit = Bytes(FLAGS_memory_limit_mb),
      .host_memory_size = host_size / std::max<int64_t>(std::ssize(ids), 1)};
  std::vector<Lanes> devices;
  for (const std::string& id : ids) {
    BR_ASSIGN_OR_RETURN(devices.emplace_back(), OpenLanes(open, id, options));
    const DeviceInfo& info = devices.back()[0]->info();
    std::cout << "bitraster " << BITRASTER_VERSION << " on " << info.id << " (" << info.name
              << ")\n";
  }
  if (devices.empty()) return absl::InvalidArgumentError("--device: name at least one");
  return devices;
}

EngineOptions ChooseLimits(const std::vector<Lanes>& devices, int64_t host_size) {
  const uint16_t stall_seconds = absl::GetFlag(FLAGS_stall_seconds);
  EngineOptions options{
      .worker = {absl::GetFlag(FLAGS_profile_every)},
      .cache_size = Bytes(FLAGS_cache_mb),
      .max_calls = absl::GetFlag(FLAGS_max_calls),
      .max_fits = absl::GetFlag(FLAGS_max_fits),
      .host_memory_limit = Bytes(FLAGS_host_memory_mb),
      .max_upload_size = Bytes(FLAGS_max_upload_mb),
      .stall_limit = stall_seconds == 0 ? absl::InfiniteDuration() : absl::Seconds(stall_seconds),
      .cpu = {.host_memory_size = host_size},
      .audit_fraction = absl::GetFlag(FLAGS_audit_fraction)};
  if (options.max_upload_size == 0) options.max_upload_size = host_size / 2;
  if (options.host_memory_limit == 0) {
    // Enough for the largest unary call, which holds two copies of its request and of its results.
    constexpr int64_t kLeast = int64_t{4} * kMaxMessageSize;
    int64_t on_devices = 0;
    for (const Lanes& lanes : devices) on_devices += lanes[0]->info().memory_limit;
    options.host_memory_limit = std::min(host_size / 4, std::max(2 * on_devices, kLeast));
  }
  return options;
}

// The library reads a message in full before we see any of it, and serves health checks and
// reflection to anyone. Only its own quota bounds those. That is a last resort: past it, gRPC
// cancels calls, and refuses connections for some seconds.
void LimitGrpc(grpc::ServerBuilder& builder, int64_t host_size) {
  constexpr int kMaxReflectionThreads = 16;
  const int64_t given = Bytes(FLAGS_host_memory_mb);
  const int64_t least = std::min(int64_t{2} * kMaxMessageSize, host_size / 4);
  grpc::ResourceQuota quota;
  quota.Resize(std::max(given > 0 ? given / 2 : host_size / 8, least));
  quota.SetMaxThreads(kMaxReflectionThreads);
  builder.SetResourceQuota(quota);
  builder.SetMaxReceiveMessageSize(kMaxMessageSize);
  // It would inflate a compressed message without limit, so ParseMessage does that instead.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ,
                             0);  // It keeps statistics that no one reads.
}

absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(Service& service, const Access& access,
                                                     int64_t host_size) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  const std::string address = absl::GetFlag(FLAGS_listen);
  BR_RETURN_IF_ERROR(CheckCanListen(address));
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
  builder.RegisterService(&service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address,
                     ": choose a free address with --listen, and check any TLS files"));
  }
  server->GetHealthCheckService()->SetServingStatus(kServiceName, true);
  std::cout << "listening on " << WithPort(address, port) << '\n' << std::flush;
  return server;
}

absl::Status Serve(DeviceOpener open, int64_t host_size) {
  BlockStopSignals();
  if (const double share = absl::GetFlag(FLAGS_audit_fraction); !(share >= 0 && share <= 1))
    return absl::InvalidArgumentError("--audit_fraction: must lie in [0, 1]");
  if (absl::GetFlag(FLAGS_exit_with_pid) < 0)
    return absl::InvalidArgumentError("--exit_with_pid: must not be negative");
  BR_ASSIGN_OR_RETURN(const Access access, LoadAccess());
  BR_ASSIGN_OR_RETURN(std::vector<Lanes> devices, OpenDevices(open, host_size));
  EngineOptions options = ChooseLimits(devices, host_size);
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
  Service service(engine, access);
  BR_ASSIGN_OR_RETURN(const std::unique_ptr<grpc::Server> server,
                      Listen(service, access, host_size));

  if (absl::GetFlag(FLAGS_exit_with_stdin)) RequestStopWhenStdinCloses();
  const bool drains = WaitForStop(absl::GetFlag(FLAGS_exit_with_pid)) == StopCause::kSignal;
  server->GetHealthCheckService()->Shutdown();
  const absl::Duration patience = absl::Seconds(drains ? absl::GetFlag(FLAGS_drain_seconds) : 0);
  engine.Drain(patience);
  // Calls that the engine stops can say why. gRPC then cancels those that wait for their clients.
  constexpr absl::Duration kTimeToSayWhy = absl::Milliseconds(300);
  server->Shutdown(absl::ToChronoTime(absl::Now() + patience + kTimeToSayWhy));
  const absl::MutexLock lock(mutex);
  return fault;
}

}  // namespace

int ServerMain(int argc, char** argv, DeviceOpener open, int64_t host_memory_size) {
  absl::SetProgramUsageMessage(
      "A differentiable renderer that gives the same bits on every device.");
  absl::SetFlagsUsageConfig(
      {.contains_help_flags =
           [](std::string_view file) { return file.ends_with("server/serve.cc"); },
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
