#include "core/optimize/checkpoint.h"

#include <cstring>
#include <optional>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "core/numerics/version.h"

namespace bitraster {
namespace {

constexpr std::string_view kMagic = "BRCHKPT\n";

// Every format starts with this, and ends with a checksum of all before it.
struct Header {
  char magic[kMagic.size()];
  uint32_t format;
  uint32_t numerics_version;
  uint64_t file_size;
  int64_t step;
};

template <typename T>
void Append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

template <typename T>
T Peek(std::string_view bytes) {
  T value;
  std::memcpy(&value, &bytes.front(), sizeof(T));
  return value;
}

std::optional<std::string_view> TakeString(std::string_view& bytes) {
  if (bytes.size() < sizeof(uint64_t) || Peek<uint64_t>(bytes) > bytes.size() - sizeof(uint64_t))
    return std::nullopt;
  const std::string_view taken = bytes.substr(sizeof(uint64_t), Peek<uint64_t>(bytes));
  bytes.remove_prefix(sizeof(uint64_t) + taken.size());
  return taken;
}

uint32_t Checksum(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("the checkpoint is ", parts...));
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Decode(std::string_view bytes) {
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size())))
    return Refuse("not a Bitraster checkpoint, or damaged at its start");
  if (bytes.size() < sizeof(Header) + sizeof(uint32_t))
    return Refuse("truncated: it has only ", bytes.size(), " bytes");
  const auto header = Peek<Header>(bytes);
  if (bytes.size() < header.file_size)
    return Refuse("truncated: it has ", bytes.size(), " of ", header.file_size, " bytes");
  std::string_view body = bytes.substr(0, bytes.size() - sizeof(uint32_t));
  if (Checksum(body) != Peek<uint32_t>(bytes.substr(body.size())))
    return Refuse("damaged: its checksum does not match");
  if (header.format > kCheckpointFormat || header.numerics_version > kNumericsVersion) {
    return Refuse("newer than this server: it has format ", header.format, " and numerics version ",
                  header.numerics_version, ", against ", kCheckpointFormat, " and ",
                  kNumericsVersion);
  }
  constexpr int64_t kMaxStep = int64_t{1} << 62;
  if (header.step < 0 || header.step > kMaxStep)
    return Refuse("damaged: its step is ", header.step);

  Checkpoint checkpoint{.step = header.step, .format = header.format};
  for (body.remove_prefix(sizeof(Header)); !body.empty();) {
    const std::optional<std::string_view> name = TakeString(body);
    const std::optional<std::string_view> value = TakeString(body);
    if (!name || !value) return Refuse("damaged: an entry runs past its end");
    checkpoint.entries.emplace(*name, *value);
  }
  return checkpoint;
}

std::string Checkpoint::Encode() const {
  Header header{{}, format, kNumericsVersion, sizeof(Header) + sizeof(uint32_t), step};
  kMagic.copy(header.magic, kMagic.size());
  for (const auto& [name, value] : entries)
    header.file_size += 2 * sizeof(uint64_t) + name.size() + value.size();
  std::string bytes;
  bytes.reserve(header.file_size);
  Append(bytes, header);
  for (const auto& [name, value] : entries) {
    for (const std::string_view part : {std::string_view(name), std::string_view(value)}) {
      Append<uint64_t>(bytes, part.size());
      bytes += part;
    }
  }
  Append(bytes, Checksum(bytes));
  return bytes;
}

}  // namespace bitraster
