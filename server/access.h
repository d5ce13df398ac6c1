// Who may call: TLS, client certificates and bearer tokens.

#ifndef SERVER_ACCESS_H_
#define SERVER_ACCESS_H_

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <set>
#include <string>

#include "absl/status/statusor.h"

namespace bitraster {

// Paths of files, each optional.
struct AccessOptions {
  std::string certificate;
  std::string key;
  std::string client_ca;  // With it, clients must show a certificate that it signed.
  std::string tokens;     // One on each line.
};

// Whether only this machine can reach `address`.
bool IsLocalAddress(std::string_view address);

// Thread-safe.
class Access {
 public:
  static absl::StatusOr<Access> Load(const AccessOptions& options);

  bool authenticates() const { return needs_certificate_ || !token_digests_.empty(); }
  const std::shared_ptr<grpc::ServerCredentials>& credentials() const { return credentials_; }

  // The caller's identity. It is equal for two calls only if they have the same token and the same
  // certificate.
  absl::StatusOr<std::string> Identify(const grpc::ServerContextBase& context) const;

 private:
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  bool needs_certificate_ = false;
  std::set<std::string> token_digests_;  // Comparing digests reveals nothing by its timing.
};

}  // namespace bitraster

#endif  // SERVER_ACCESS_H_
