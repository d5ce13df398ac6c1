#include "server/access.h"

#include <arpa/inet.h>
#include <grpc/grpc_security_constants.h>

#include <fstream>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "engine/tensor_cache.h"

namespace bitraster {
namespace {

constexpr size_t kMinTokenSize = 16;

absl::StatusOr<std::string> ReadFile(std::string_view flag, const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  if (!contents.view().empty()) return contents.str();
  return absl::InvalidArgumentError(
      absl::StrCat(flag, ": \"", path, "\" is missing, unreadable or empty"));
}

absl::StatusOr<std::set<std::string>> ReadTokenDigests(const std::string& path) {
  BR_ASSIGN_OR_RETURN(const std::string text, ReadFile("--tokens", path));
  std::set<std::string> digests;
  int number = 0;
  for (const std::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    ++number;
    const std::string_view token = absl::StripAsciiWhitespace(line);
    if (token.empty() || token.starts_with('#')) continue;
    if (token.size() < kMinTokenSize || !std::ranges::all_of(token, absl::ascii_isgraph)) {
      return absl::InvalidArgumentError(absl::StrCat("--tokens: line ", number,
                                                     " must be one word of at least ",
                                                     kMinTokenSize, " ASCII characters"));
    }
    digests.insert(Sha256({token}));
  }
  if (digests.empty()) return absl::InvalidArgumentError("--tokens: the file holds no token");
  return digests;
}

}  // namespace

bool IsLocalAddress(std::string_view address) {
  if (address.starts_with("unix:") || address.starts_with("unix-abstract:")) return true;
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr ip{};
  if (inet_pton(AF_INET, host.c_str(), &ip) == 1) return ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET;
  return host == "localhost" || host == "[::1]";
}

absl::StatusOr<Access> Access::Load(const AccessOptions& options) {
  Access access;
  if (!options.tokens.empty()) {
    BR_ASSIGN_OR_RETURN(access.token_digests_, ReadTokenDigests(options.tokens));
  }
  if (options.certificate.empty() && options.key.empty() && options.client_ca.empty()) {
    access.credentials_ = grpc::InsecureServerCredentials();
    return access;
  }
  grpc::SslServerCredentialsOptions tls;
  auto& pair = tls.pem_key_cert_pairs.emplace_back();
  BR_ASSIGN_OR_RETURN(pair.cert_chain, ReadFile("--tls_cert", options.certificate));
  BR_ASSIGN_OR_RETURN(pair.private_key, ReadFile("--tls_key", options.key));
  if (!options.client_ca.empty()) {
    BR_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadFile("--tls_client_ca", options.client_ca));
    tls.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
    access.needs_certificate_ = true;
  }
  access.credentials_ = grpc::SslServerCredentials(tls);
  return access;
}

absl::StatusOr<std::string> Access::Identify(const grpc::ServerContextBase& context) const {
  std::string identity;
  if (!token_digests_.empty()) {
    constexpr std::string_view kScheme = "Bearer ";
    const auto header = context.client_metadata().find("authorization");
    const std::string_view value =
        header == context.client_metadata().end()
            ? ""
            : std::string_view(header->second.data(), header->second.size());
    if (absl::StartsWithIgnoreCase(value, kScheme))
      identity = Sha256({value.substr(kScheme.size())});
    if (!token_digests_.contains(identity))
      return absl::UnauthenticatedError("the bearer token is missing or wrong");
  }
  if (!needs_certificate_) return identity;
  const auto certificates =
      context.auth_context()->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  if (certificates.empty()) return absl::UnauthenticatedError("the client showed no certificate");
  return identity + Sha256({{certificates[0].data(), certificates[0].size()}});
}

}  // namespace bitraster
