#include "server/process.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace bitraster {
namespace {

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

void BlockStopSignals() {
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

void RequestStop() { kill(getpid(), SIGTERM); }

void RequestStopWhenStdinCloses() {
  std::thread([] {
    for (char ignored = 0; read(STDIN_FILENO, &ignored, 1) > 0;) {
    }
    RequestStop();
  }).detach();
}

StopCause WaitForStop(pid_t parent) {
  // A parent that has been killed, and not yet waited for, still has its number. But its children
  // have a new parent by then.
  const bool is_its_child = getppid() == parent;
  const auto parent_is_gone = [&] {
    return parent != 0 &&
           (is_its_child ? getppid() != parent : kill(parent, 0) != 0 && errno == ESRCH);
  };
  const sigset_t signals = StopSignals();
  constexpr timespec kInterval{.tv_nsec = 100'000'000};
  while (sigtimedwait(&signals, nullptr, &kInterval) < 0 && !parent_is_gone()) {
  }
  return parent_is_gone() ? StopCause::kParentGone : StopCause::kSignal;
}

absl::Status CheckCanListen(std::string_view address, std::string_view flag) {
  if (int64_t port = 0; !address.starts_with("unix") &&
                        absl::SimpleAtoi(address.substr(address.rfind(':') + 1), &port) &&
                        port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot listen on ", address, ": a port is at most ", UINT16_MAX));
  }
  std::string_view path = address;
  if (!absl::ConsumePrefix(&path, "unix://") && !absl::ConsumePrefix(&path, "unix:"))
    return absl::OkStatus();
  sockaddr_un peer{.sun_family = AF_UNIX};
  path.copy(peer.sun_path, sizeof(peer.sun_path) - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  // A socket that was left behind refuses the connection.
  const bool is_in_use = connect(probe, reinterpret_cast<sockaddr*>(&peer), sizeof(peer)) == 0 ||
                         errno == EAGAIN || errno == EPROTOTYPE;
  close(probe);
  if (!is_in_use) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("cannot listen on ", address,
                   ": another process listens there; choose a free address with ", flag));
}

}  // namespace bitraster
