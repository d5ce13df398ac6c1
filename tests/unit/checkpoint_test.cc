#include "core/optimize/checkpoint.h"

#include <gmock/gmock.h>

namespace bitraster {
namespace {

using testing::AnyOf;
using testing::HasSubstr;

Checkpoint Sample() { return {123, {{"value/x", std::string("\0\1\2\3", 4)}, {"empty", ""}}}; }

TEST(Checkpoint, ComesBackWhole) {
  const absl::StatusOr<Checkpoint> decoded = Checkpoint::Decode(Sample().Encode());
  ASSERT_TRUE(decoded.ok()) << decoded.status();
  EXPECT_EQ(decoded->step, 123);
  EXPECT_EQ(decoded->entries, Sample().entries);
}

TEST(Checkpoint, EveryTruncationIsNamed) {
  const std::string bytes = Sample().Encode();
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THAT(Checkpoint::Decode(bytes.substr(0, size)).status().message(),
                HasSubstr("truncated"));
  }
}

TEST(Checkpoint, EveryFlippedBitAndAnyExtraByteIsRefused) {
  const std::string bytes = Sample().Encode();
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    // A larger size in the header looks like a missing end.
    EXPECT_THAT(Checkpoint::Decode(damaged).status().message(),
                AnyOf(HasSubstr("damaged"), HasSubstr("truncated")));
  }
  EXPECT_THAT(Checkpoint::Decode(bytes + "\n").status().message(), HasSubstr("damaged"));
}

}  // namespace
}  // namespace bitraster
