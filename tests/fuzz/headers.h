// Calls with any bytes in their headers, which gRPC's own clients refuse to send.

#ifndef TESTS_FUZZ_HEADERS_H_
#define TESTS_FUZZ_HEADERS_H_

#include <string_view>

namespace bitraster {

// Sends an empty Render to the abstract Unix socket `name`, and returns whether the server ended
// the call or the connection. `headers` holds names and values in turn, with a newline after each.
bool CallWithHeaders(std::string_view name, std::string_view headers);

}  // namespace bitraster

#endif  // TESTS_FUZZ_HEADERS_H_
