// Order-free sums into many destinations: the second level of every gradient (fixed_point.h).

#ifndef CORE_PARALLEL_SUM_H_
#define CORE_PARALLEL_SUM_H_

#include "absl/functional/function_ref.h"
#include "core/device/tensor.h"
#include "core/numerics/fixed_point.h"
#include "core/parallel/atomics.h"
#include "core/parallel/merges.h"

namespace bitraster {

// Where one tensor's elements start among a Sum's destinations.
struct SumSlot {
  int64_t first = -1;

  BR_HD bool wanted() const { return first >= 0; }
};

// What kernels send their terms to, at most kMaxSumTerms for one destination.
class SumSink {
 public:
  BR_HD bool is_first_pass() const { return totals_ == nullptr; }

  BR_HD void Add(SumSlot slot, int64_t element, float term) const {
    AddSeveral<1>(slot, {element}, {term});
  }

  // Add for each term, with the loads of all of them in flight together. The element of a term that
  // is zero need not exist.
  template <int kCount>
  BR_HD void AddSeveral(SumSlot slot, const int64_t (&elements)[kCount],
                        const float (&terms)[kCount]) const {
    if (is_first_pass()) {
      BR_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (terms[i] != 0)
          NoteExponent(&exponents_[slot.first + elements[i]], SumExponent(terms[i]));
      }
      return;
    }
    uint32_t largest[kCount];
    BR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      largest[i] = terms[i] == 0 ? 0 : LoadConstant(&exponents_[slot.first + elements[i]]);
    }
    BR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (terms[i] != 0) AddToTotal(slot.first + elements[i], ToFixedPoint(terms[i], largest[i]));
    }
  }

  // The same as Add, but faster where neighbouring threads mostly have one destination.
  BR_HD void AddShared(SumSlot slot, int64_t element, float term) const {
    if (term != 0) AddSeries(slot, element, [&](const auto& take) { take(term); });
  }

  // The same as AddShared for each of a series of terms, with one atomic for them all. It calls
  // for_each_term(take), which calls take(term) for each.
  template <typename ForEachTerm>
  BR_HD void AddSeries(SumSlot slot, int64_t element, const ForEachTerm& for_each_term) const {
    const int64_t destination = slot.first + element;
    if (is_first_pass()) {
      uint32_t exponent = 0;
      for_each_term([&](float term) { exponent = Max(exponent, SumExponent(term)); });
      if (!CombineInWarp(destination, exponent, [](uint32_t a, uint32_t b) { return Max(a, b); }))
        return;
      return NoteExponent(&exponents_[destination], exponent);
    }
    const uint32_t largest = LoadConstant(&exponents_[destination]);
    int64_t scaled = 0;
    for_each_term([&](float term) { scaled += ToFixedPoint(term, largest); });
    if (CombineInWarp(destination, scaled, std::plus<>())) AddToTotal(destination, scaled);
  }

 private:
  friend class Sum;
  template <typename>
  friend class CombiningSink;

  // On a CPU: whether each thread has a copy to itself.
  BR_HD bool owns_totals() const { return is_uncontended_ || copy_count_ > 1; }

  BR_HD void NoteExponent(uint32_t* largest, uint32_t exponent) const {
#ifdef __CUDA_ARCH__
    // With few destinations, atomics would queue up, and most terms are not the largest so far. A
    // stale value from the nearest cache is merely too low. With many, nothing is worth waiting
    // for.
    if (copy_count_ > 1 && (exponent <= __ldca(largest) || exponent <= AtomicLoad(largest))) return;
#else
    if (is_uncontended_) {
      *largest = Max(*largest, exponent);
      return;
    }
#endif
    AtomicMax(largest, exponent);
  }

  BR_HD void AddToTotal(int64_t destination, int64_t scaled) const {
#ifndef __CUDA_ARCH__
    if (owns_totals()) {
      *Total(destination) += scaled;
      return;
    }
#endif
    AtomicAdd(Total(destination), scaled);
  }

  BR_HD int64_t* Total(int64_t destination) const {
#ifdef __CUDA_ARCH__
    const int64_t copy = (blockIdx.x + 5 * blockIdx.y) & (copy_count_ - 1);
#else
    const int64_t copy = copy_count_ > 1 ? cpu_thread_index : 0;
#endif
    return &totals_[copy * copy_stride_ + destination];
  }

  uint32_t* exponents_ = nullptr;
  int64_t* totals_ = nullptr;  // Null in the first pass.
  // Few destinations are kept in several copies, so that their atomics do not queue up.
  int copy_count_ = 1;
  // On a CPU: whether only one thread sends to each destination, which then needs no atomics.
  bool is_uncontended_ = false;
  int64_t copy_stride_ = 0;
};

// Usage: Reserve each tensor, Run the kernels that produce the terms, take each Result.
class Sum {
 public:
  // Bytes that Run takes for each destination, its result included.
  static constexpr int64_t kSizePerElement = 16;
  // Slots follow each other at multiples of this: a cache line of totals, and two Vec4 of results.
  static constexpr int64_t kAlignment = 8;

  // Whether several calls of a kernel's body may send to one destination. If not, a CPU needs
  // neither atomics nor copies.
  enum class Senders : uint8_t { kAny, kOneForEachDestination };

  explicit Sum(Device& device, Senders senders = Senders::kAny)
      : device_(device), senders_(senders) {}

  // If `destination` exists, the result goes there, as far as it reaches. With `merges`, the other
  // pieces of the job add their terms to these destinations too.
  SumSlot Reserve(int64_t element_count, const Tensor& destination = {}, Merges* merges = nullptr);

  bool empty() const { return count_ == 0; }

  // Unless the sum is empty, calls `send_terms` twice, and it must send the same terms both times,
  // in any order.
  void Run(absl::FunctionRef<void(const SumSink&)> send_terms);

  Tensor Result(SumSlot slot, const Shape& shape) const;

 private:
  // Slots that follow each other, and whose results do too.
  struct Span {
    int64_t first;
    int64_t count;
    Buffer<float> results;
    Tensor destination;
  };

  Device& device_;
  Senders senders_;
  int64_t count_ = 0;
  std::vector<Span> spans_;
  Merges* merges_ = nullptr;
  SharedDestinations shared_;
};

// The elementwise order-free sum of float tensors of one shape.
Tensor AddTensors(Device& device, const std::vector<Tensor>& tensors);

Tensor FullTensor(Device& device, const Shape& shape, float value);

}  // namespace bitraster

#endif  // CORE_PARALLEL_SUM_H_
