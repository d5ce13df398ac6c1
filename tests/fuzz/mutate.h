// Changes a message in ways that keep it a message, so that most inputs get past the parser.

#ifndef TESTS_FUZZ_MUTATE_H_
#define TESTS_FUZZ_MUTATE_H_

#include <google/protobuf/message.h>

#include <random>

namespace bitraster {

// Sets, clears or repeats one field, at any depth. At times it instead gives one tensor a second
// role, or drops some of the upstream gradients.
void MutateField(google::protobuf::Message& message, std::mt19937& random);

}  // namespace bitraster

#endif  // TESTS_FUZZ_MUTATE_H_
