#include "core/parallel/loops.h"
#include "core/pieces/crew.h"

namespace bitraster {
namespace {

template <typename T, bool kIsMax>
void ReduceInto(Device& device, void* own, const void* other, int64_t count) {
  T* to = static_cast<T*>(own);
  const T* from = static_cast<const T*>(other);
  ParallelFor(device, "all_reduce", count, [=] BR_LAMBDA(int64_t i) {
    to[i] = kIsMax ? Max(to[i], from[i]) : static_cast<T>(to[i] + from[i]);
  });
}

void Reduce(Device& device, Reduction reduction, void* own, const void* other, int64_t count) {
  switch (reduction) {
    case Reduction::kMaxOfUint8:
      return ReduceInto<uint8_t, true>(device, own, other, count);
    case Reduction::kSumOfInt32:
      return ReduceInto<uint32_t, false>(device, own, other, count);
    case Reduction::kSumOfInt64:
      return ReduceInto<uint64_t, false>(device, own, other, count);
    case Reduction::kMaxOfInt64:
      return ReduceInto<int64_t, true>(device, own, other, count);
  }
}

}  // namespace

void Crew::Disband(const absl::Status& cause) {
  const absl::MutexLock lock(mutex_);
  status_.Update(cause);
}

absl::Status Crew::status() const {
  const absl::MutexLock lock(mutex_);
  return status_;
}

bool Crew::Meet(Device& device) {
  device.Synchronize();
  const absl::MutexLock lock(mutex_);
  status_.Update(device.status());
  const int64_t size = std::ssize(offers_);
  const int64_t goal = (arrival_count_++ / size + 1) * size;
  const auto is_over = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return arrival_count_ >= goal || !status_.ok();
  };
  mutex_.Await(absl::Condition(&is_over));
  // Another device's fault is not this one's.
  if (!status_.ok()) device.Fail(absl::AbortedError(status_.message()));
  return status_.ok();
}

// Each member reduces one slice of the elements, and then fetches the others' slices. So each link
// carries the elements about twice, however many members there are.
void Crew::Member::Exchange(Device& device, Reduction reduction, const Buffer<void>& memory,
                            int64_t count) {
  const int members = this->count();
  const int64_t element_size = ElementSize(reduction);
  const auto start = [&](int member) { return count * member / members * element_size; };
  const auto size = [&](int member) { return start(member + 1) - start(member); };
  const auto slice = [&](const Buffer<void>& of, int member) {
    return static_cast<char*>(of.get()) + start(member);
  };
  const Buffer<char> fetched = device.Allocate<char>(size(index_));
  crew_.offers_[index_] = {&device, memory};
  if (!crew_.Meet(device)) return;
  for (int k = 1; k < members; ++k) {
    const Offer& other = crew_.offers_[(index_ + k) % members];
    device.CopyFrom(*other.device, fetched.get(), slice(other.memory, index_), size(index_));
    Reduce(device, reduction, slice(memory, index_), fetched.get(), size(index_) / element_size);
  }
  if (!crew_.Meet(device)) return;
  for (int k = 1; k < members; ++k) {
    const int member = (index_ + k) % members;
    const Offer& other = crew_.offers_[member];
    device.CopyFrom(*other.device, slice(memory, member), slice(other.memory, member),
                    size(member));
  }
  if (crew_.Meet(device)) crew_.offers_[index_] = {};
}

}  // namespace bitraster
