#include "tests/fuzz/headers.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace bitraster {
namespace {

// HTTP/2, from RFC 9113.
enum FrameType : uint8_t { kData = 0, kHeaders = 1, kReset = 3, kSettings = 4, kGoAway = 7 };
constexpr uint8_t kEndStream = 1;
constexpr uint8_t kEndHeaders = 4;
constexpr size_t kFrameHeaderSize = 9;

std::string Frame(FrameType type, uint8_t flags, uint8_t stream, std::string_view payload) {
  const size_t size = payload.size();
  const size_t header[kFrameHeaderSize] = {size >> 16, size >> 8, size, type,  flags,
                                           0,          0,         0,    stream};
  return std::string(std::begin(header), std::end(header)).append(payload);
}

// A string literal of HPACK, from RFC 7541.
std::string HpackLiteral(std::string_view text) {
  std::string length(1, static_cast<char>(std::min<size_t>(text.size(), 127)));
  if (text.size() < 127) return length.append(text);
  size_t rest = text.size() - 127;
  for (; rest >= 128; rest /= 128) length += static_cast<char>(rest % 128 + 128);
  return absl::StrCat(length, std::string(1, static_cast<char>(rest)), text);
}

std::string HeaderBlock(std::string_view headers) {
  const std::string all = absl::StrCat(
      ":method\nPOST\n:scheme\nhttp\n:path\n/bitraster.v1.RendererService/Render\n"
      ":authority\nlocalhost\ncontent-type\napplication/grpc\nte\ntrailers\n",
      headers);
  const std::vector<std::string_view> lines = absl::StrSplit(all, '\n');
  std::string block;
  for (size_t i = 0; i + 1 < lines.size(); i += 2)
    absl::StrAppend(&block, std::string(1, '\0'), HpackLiteral(lines[i]),
                    HpackLiteral(lines[i + 1]));
  return block;
}

}  // namespace

bool CallWithHeaders(std::string_view name, std::string_view headers) {
  const int connection = socket(AF_UNIX, SOCK_STREAM, 0);
  const absl::Cleanup disconnect = [&] { close(connection); };
  constexpr timeval kPatience{.tv_sec = 30};
  setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof(kPatience));
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, 100);
  if (connect(connection, reinterpret_cast<sockaddr*>(&address), size) != 0) return false;
  const std::string call =
      absl::StrCat("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Frame(kSettings, 0, 0, ""),
                   Frame(kHeaders, kEndHeaders, 1, HeaderBlock(headers)),
                   Frame(kData, kEndStream, 1, std::string(5, '\0')));
  send(connection, call.data(), call.size(), MSG_NOSIGNAL);
  for (uint8_t header[kFrameHeaderSize];;) {
    const ssize_t received = recv(connection, header, sizeof(header), MSG_WAITALL);
    if (received < 0 && errno == EINTR) continue;  // The fuzzer's alarm.
    if (received < std::ssize(header)) return received >= 0 || errno != EAGAIN;
    const uint8_t type = header[3];
    if (type == kReset || type == kGoAway || (type == kHeaders && (header[4] & kEndStream) != 0))
      return true;
    std::string payload(header[0] << 16 | header[1] << 8 | header[2], '\0');
    while (!payload.empty() && recv(connection, payload.data(), payload.size(), MSG_WAITALL) < 0 &&
           errno == EINTR) {
    }
  }
}

}  // namespace bitraster
