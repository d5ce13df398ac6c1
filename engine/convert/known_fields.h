// Refuses requests that this server cannot fully read. To ignore a newer client's setting would be
// to draw the wrong picture.

#ifndef ENGINE_CONVERT_KNOWN_FIELDS_H_
#define ENGINE_CONVERT_KNOWN_FIELDS_H_

#include <google/protobuf/message.h>

#include "absl/status/status.h"

namespace bitraster {

// INVALID_ARGUMENT for a field or an enum value, at any depth, that this server does not know, and
// RESOURCE_EXHAUSTED for a list that is too long.
absl::Status CheckAllKnown(const google::protobuf::Message& message);

}  // namespace bitraster

#endif  // ENGINE_CONVERT_KNOWN_FIELDS_H_
