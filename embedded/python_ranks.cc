#include "embedded/python_ranks.h"

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/pipeline/plan.h"
#include "core/pipeline/transfer.h"

namespace bitraster {
namespace {

class LoadedRows final : public HostRows {
 public:
  LoadedRows(std::string name, TensorType stored, PythonRanks::Ask ask)
      : name_(std::move(name)), stored_(std::move(stored)), ask_(std::move(ask)) {}

  DType dtype() const override { return stored_.dtype; }
  bool is_lazy() const override { return true; }

  // Python has checked that they are finite.
  void Upload(Device& device, std::span<const int32_t> rows, void* to) const override {
    const auto request = std::make_shared<RankRequest>();
    request->count = std::ssize(rows) * stored_.row_size();
    request->memory = AllocateHostBytes(request->count);
    request->tensor = name_;
    request->rows = {rows.begin(), rows.end()};
    device.Fail(ask_(request));
    if (device.ok()) device.Upload(to, request->memory.get(), request->count);
  }

 private:
  std::string name_;
  TensorType stored_;
  PythonRanks::Ask ask_;
};

}  // namespace

std::shared_ptr<const HostRows> PythonRanks::LazyRows(const std::string& name,
                                                      const TensorType& stored) {
  if (std::ranges::count(lazy_tensors_, name) == 0) return nullptr;
  return std::make_shared<LoadedRows>(name, stored, ask_);
}

void PythonRanks::Exchange(Device& device, Reduction reduction, const Buffer<void>& memory,
                           int64_t count) {
  const auto request = std::make_shared<RankRequest>();
  request->memory = memory;
  request->count = count;
  request->reduction = reduction;
  const std::string& id = device.info().id;
  if (device.info().is_gpu) request->ordinal = std::stoi(id.substr(id.find(':') + 1));
  if (status_.ok()) status_ = ask_(request);
  device.Fail(status_);
}

}  // namespace bitraster
