// Peers that are threads of this process, each with a device of the same kind.

#ifndef CORE_PIECES_CREW_H_
#define CORE_PIECES_CREW_H_

#include "absl/synchronization/mutex.h"
#include "core/pieces/peers.h"

namespace bitraster {

// Thread-safe.
class Crew {
 public:
  class Member final : public Peers {
   public:
    Member(Crew& crew, int index) : crew_(crew), index_(index) {}

    int index() const override { return index_; }
    int count() const override { return static_cast<int>(crew_.offers_.size()); }

   private:
    void Exchange(Device& device, Reduction reduction, const Buffer<void>& memory,
                  int64_t count) override;

    Crew& crew_;
    int index_;
  };

  explicit Crew(int size) : offers_(size) {}

  // For a member that cannot go on. The others then fail too, in place of waiting for it.
  void Disband(const absl::Status& cause);
  // The first such cause, or OK.
  absl::Status status() const;

 private:
  struct Offer {
    const Device* device = nullptr;
    Buffer<void> memory;
  };

  // Waits until every member's device has finished its work. False once the crew is disbanded.
  bool Meet(Device& device);

  std::vector<Offer> offers_;  // Each member writes its own, and reads the others' after meeting.
  mutable absl::Mutex mutex_;
  int64_t arrival_count_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bitraster

#endif  // CORE_PIECES_CREW_H_
