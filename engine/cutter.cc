#include "engine/cutter.h"

#include "engine/engine.h"

namespace bitraster {

Resources Cutter::ResourcesFor(Device& device, const Repeated<v1::Operator>& operators) {
  const auto planner = [this, &device, &operators](const TensorMap& tensors, Cut cut) {
    return worker_.plans().Get(device, tensors, operators, cut);
  };
  Resources resources{.planner = planner,
                      .max_piece_views = options_.max_piece_views(),
                      .failed_piece_count = failed_piece_count_,
                      .order_seed = options_.schedule_seed(),
                      .ranks = ranks_,
                      .usage = &usage_};
  if (lender_ == nullptr) return resources;
  const int64_t alike = lender_->CountDevicesLike(worker_);
  resources.insists_on_devices = options_.devices() > 0;
  resources.max_devices = static_cast<int>(
      resources.insists_on_devices ? std::min<int64_t>(alike, options_.devices()) : alike);
  resources.recruit = [this](int count) {
    return lender_->Recruit(call_, options_, worker_, count);
  };
  return resources;
}

absl::Status Cutter::RunJob(Worker::HeldSize held_size, Worker::Job job, v1::Report& report) {
  const int64_t failed_before = failed_piece_count_;
  absl::Status refusal;  // The last lack of memory that was the job's own.
  while (true) {
    bool lacked_memory = false;
    const auto attempt = [&](Device& device) {
      usage_ = {.piece_count = 0};  // Until the job has been divided.
      absl::Status status = job(device);
      lacked_memory = device.is_out_of_memory();
      if (ranks_ != nullptr && !device.ok()) ranks_->Abandon(device.status());
      return status;
    };
    usage_ = {.piece_count = 0};
    absl::Status status = worker_.RunJob(call_, options_, held_size, attempt, report);
    if (status.ok()) {
      report.set_pieces(std::max<int64_t>(usage_.piece_count, 1));
      report.set_devices(usage_.device_count);
      report.set_exchanged_bytes(usage_.exchanged_size);
      return status;
    }
    if (lender_ != nullptr && ranks_ == nullptr && usage_.device_count > 1 &&
        absl::IsAborted(status)) {
      lender_ = nullptr;  // Another device has failed, and this one gives the same bits alone.
      continue;
    }
    if (!lacked_memory || !absl::IsResourceExhausted(status) || usage_.piece_count == 0)
      return status;
    if (!IsBusy(status)) refusal = status;
    // A job that would fit in one piece waits for the memory that others hold.
    if (refusal.ok() && usage_.piece_count == 1) return status;
    if (usage_.obstacle.empty() && ranks_ == nullptr) {
      failed_piece_count_ = std::max(usage_.piece_count, 2 * failed_piece_count_);
      continue;
    }
    failed_piece_count_ = failed_before;
    if (IsBusy(status) && (refusal.ok() || usage_.piece_count > 1)) return status;
    return absl::ResourceExhaustedError(
        absl::StrCat(refusal.message(), ": ",
                     usage_.obstacle.empty()
                         ? "a rank cannot cut its share again in mid-step, so lower max_piece_views"
                         : usage_.obstacle));
  }
}

}  // namespace bitraster
