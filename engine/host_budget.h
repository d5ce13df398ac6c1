// A limit on the host's memory that calls hold. They claim it before they take it.

#ifndef ENGINE_HOST_BUDGET_H_
#define ENGINE_HOST_BUDGET_H_

#include <functional>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "engine/call.h"

namespace bitraster {

class HostBudget;

// All of one call's claims on a budget.
struct HostAccount {
  HostBudget& budget;
  int64_t size = 0;  // Guarded by the budget's mutex.
};

// Thread-safe.
class HostBudget {
 public:
  // A call may always hold this much, so that large calls cannot shut out small ones.
  static constexpr int64_t kAllowance = 256 << 10;

  // `flag` is how errors name the limit. `on_change` is told the bytes in use.
  HostBudget(int64_t limit, const char* flag, std::function<void(int64_t)> on_change = nullptr)
      : limit_(limit), flag_(flag), on_change_(std::move(on_change)) {}

  std::shared_ptr<HostAccount> OpenAccount() { return std::make_shared<HostAccount>(*this); }

  // RESOURCE_EXHAUSTED if a call could not hold `size` bytes even with the server to itself.
  absl::Status CheckPossible(int64_t size) const;

 private:
  friend class HostClaim;

  absl::Status Add(HostAccount& account, int64_t change, const Call* waiting);

  const int64_t limit_;
  const char* const flag_;
  const std::function<void(int64_t)> on_change_;
  absl::Mutex mutex_;
  int64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t held_by_waiters_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Bytes of a budget, held until the claim is destroyed. Without an account it always succeeds.
class HostClaim {
 public:
  HostClaim() = default;
  explicit HostClaim(std::shared_ptr<HostAccount> account) : account_(std::move(account)) {}
  HostClaim(HostClaim&& other) noexcept { *this = std::move(other); }
  HostClaim& operator=(HostClaim&& other) noexcept {
    std::swap(account_, other.account_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~HostClaim() { Release(); }

  int64_t size() const { return size_; }

  // Fails at once, as busy, if other calls hold the room.
  absl::Status TryResize(int64_t size) { return Change(size, nullptr); }
  // Waits for them instead, up to the call's stall limit, unless they are all waiting too.
  absl::Status Resize(int64_t size, const Call& call) { return Change(size, &call); }
  void Release() { Change(0, nullptr).IgnoreError(); }

 private:
  absl::Status Change(int64_t size, const Call* waiting);

  std::shared_ptr<HostAccount> account_;
  int64_t size_ = 0;
};

}  // namespace bitraster

#endif  // ENGINE_HOST_BUDGET_H_
