#include "core/pipeline/declaration.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "core/pipeline/boundaries.h"
#include "core/pipeline/counters.h"
#include "core/pipeline/index_check.h"

namespace bitraster {
namespace {

constexpr size_t kMaxNameSize = 256;
constexpr size_t kUsualInputCount = 8;

// Such as "element [4, 2] is 17".
std::string DescribeBadIndex(Device& device, const Tensor& tensor, int lowest, int64_t limit) {
  const std::vector<int32_t> values = device.DownloadVector(tensor.data<int32_t>(), tensor.count());
  const auto bad =
      std::ranges::find_if(values, [&](int32_t v) { return v < lowest || v >= limit; });
  if (bad == values.end()) return "an element";
  return absl::StrCat("element ", FormatElement(tensor.shape(), bad - values.begin()), " is ",
                      *bad);
}

}  // namespace

absl::Status CheckTensorName(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameSize && !name.starts_with('#')) return {};
  return absl::InvalidArgumentError(absl::StrCat("the name ", Quote(name), " must have 1 to ",
                                                 kMaxNameSize, " bytes, and not start with #"));
}

void Declaration::Require(bool condition, std::string_view field, std::string_view message,
                          absl::StatusCode code) {
  if (condition || !ok()) return;
  listing_.status = {code, absl::StrCat(listing_.label, ": ", field, ": ", message)};
}

Ref Declaration::Floats(std::string_view field, std::string_view name, std::string_view pattern) {
  return Input(field, name, DType::kFloat32, pattern);
}

Ref Declaration::OptionalFloats(std::string_view field, std::string_view name,
                                std::string_view pattern) {
  return name.empty() ? Ref{} : Floats(field, name, pattern);
}

Ref Declaration::Indices(std::string_view field, std::string_view name, std::string_view pattern,
                         int lowest, int64_t limit) {
  const Ref ref = Input(field, name, DType::kInt32, pattern);
  if (!ok()) return {};
  const IndexRange range = listing_.plan.slots[ref.id].type.range;
  if (range.min >= lowest && range.max < limit) return ref;
  if (range.is_unchecked) return CheckOnDevice(field, ref, lowest, limit);
  const auto input = listing_.inputs.find(name);
  const std::string culprit = input == listing_.inputs.end()
                                  ? absl::StrCat("it may hold ", range.min, " to ", range.max)
                                  : DescribeBadIndex(listing_.device, input->second, lowest, limit);
  Require(
      false, field,
      absl::StrCat("tensor ", Quote(name), ": ", culprit, ", outside [", lowest, ", ", limit, ")"));
  return {};
}

Ref Declaration::CheckOnDevice(std::string_view field, Ref indices, int lowest, int64_t limit) {
  Plan& plan = listing_.plan;
  const std::string name = plan.slots[indices.id].name;
  Require(lowest < limit || ElementCount(shape(indices)) == 0, field,
          absl::StrCat("tensor ", Quote(name), " holds indices, but there is nothing to index"));
  const std::string checked = absl::StrCat("#checked/", plan.ids.at(name), "/", lowest, "/", limit);
  if (!plan.ids.contains(checked)) {
    listing_.temporaries.insert(checked);
    Add(MakeIndexCheck({std::string(field), name, checked, lowest, limit}));
  }
  if (!ok()) return {};
  step_.inputs.back() = indices.id = InForm(field, plan.ids.at(checked), IsPiece(indices));
  return indices;
}

IndexRange Declaration::range(Ref indices) const {
  return indices.exists() ? listing_.plan.slots[indices.id].type.range : IndexRange{};
}

int Declaration::size(char letter) const {
  return ok() ? static_cast<int>(bindings_.sizes.Find(letter).value_or(1)) : 1;
}

int Declaration::ViewCount() {
  listing_.plan.has_cameras = true;
  Require(size('B') > 0, "views", "there must be at least one");
  if (size('B') > kMaxViews)
    Require(false, "views", absl::StrCat(size('B'), " exceed the limit of ", kMaxViews),
            absl::StatusCode::kResourceExhausted);
  Bind('B', size('B'));
  return size('B');
}

ImageStack Declaration::Images(std::string_view field) {
  const int views = ViewCount();
  const int64_t height = bindings_.sizes.Bind('H', 0);
  const int64_t width = bindings_.sizes.Bind('W', 0);
  Require(height > 0 && width > 0, field, "height and width must be positive");
  if (height > kMaxImageSide || width > kMaxImageSide || views * height * width > kMaxPixelCount)
    Require(false, field,
            absl::StrCat(views, " images of ", height, " by ", width, " exceed the limits of ",
                         kMaxImageSide, " pixels a side and ", kMaxPixelCount, " in all"),
            absl::StatusCode::kResourceExhausted);
  return {size('B'), size('H'), size('W')};
}

ImageStack Declaration::Samples(std::string_view field) {
  const int views = ViewCount();
  const int64_t count = int64_t{size('H')} * size('W');
  Require(count > 0, field, "height and width must be positive");
  if (views * count > kMaxPixelCount)
    Require(false, field,
            absl::StrCat(views * count, " samples exceed the limit of ", kMaxPixelCount),
            absl::StatusCode::kResourceExhausted);
  return {size('B'), size('H'), size('W')};
}

Shape Declaration::shape(Ref ref) const {
  return ref.exists() ? listing_.plan.slots[ref.id].type.shape : Shape{};
}

Shape Declaration::WholeShape(std::string_view name) const {
  const auto found = listing_.plan.ids.find(name);
  return found == listing_.plan.ids.end() ? Shape{} : listing_.plan.WholeType(found->second).shape;
}

bool Declaration::SplitsRows(std::string_view name, size_t min_rank) {
  if (!cut().exists()) return false;
  const Shape whole = WholeShape(name);
  if (whole.size() < min_rank || !cut().Divides(whole)) return false;
  split_names_.emplace_back(name);
  return true;
}

Shape Declaration::MakesRows(Shape whole) {
  if (!cut().Divides(whole)) return whole;
  step_.is_piece = true;
  whole[0] = cut().piece_views;
  return whole;
}

bool Declaration::TakesPiece(int id, std::string_view name, std::string_view pattern) {
  const Shape whole = listing_.plan.WholeType(id).shape;
  if (!cut().Divides(whole)) return false;
  ShapeBindings trial = bindings_;
  trial.sizes.Set('B', std::nullopt);
  const bool has_views = trial.Match(whole, pattern) && trial.sizes.Find('B');
  listing_.plan.cuts_cameras |= has_views;
  return has_views || std::ranges::count(split_names_, name) > 0;
}

int Declaration::InForm(std::string_view field, int id, bool is_piece) {
  Plan& plan = listing_.plan;
  if (plan.slots[id].is_piece == is_piece) return id;
  if (const absl::Status fits = CheckShape(plan.WholeType(id).shape); !fits.ok() && ok()) {
    Require(false, field,
            absl::StrCat("is read in a way that mixes views, so it cannot be cut, and its ",
                         fits.message()),
            fits.code());
    listing_.status = AsMixingViews(listing_.status);
  }
  return ok() ? FindOtherForm(plan, id, listing_.index) : id;
}

void Declaration::MarkPieceOutputs() {
  for (const int id : step_.outputs) {
    if (std::ranges::count(shared_outputs_, id) > 0) continue;
    Plan::Slot& slot = listing_.plan.slots[id];
    Require(!slot.type.shape.empty() && slot.type.shape[0] == cut().piece_views, "output",
            "does not have the piece's rows", absl::StatusCode::kInternal);
    slot.is_piece = ok();
  }
}

Ref Declaration::Output(std::string_view field, std::string_view name, const Shape& shape,
                        const std::vector<Ref>& sources) {
  const Ref ref = AddOutput(field, name, {.shape = shape});
  if (!ref.exists()) return ref;
  std::vector<Ref>& kept = listing_.plan.slots[ref.id].sources;
  std::ranges::copy_if(sources, std::back_inserter(kept), &Ref::exists);
  std::ranges::sort(kept, {}, &Ref::role);  // For Context::WantsGradient to search.
  return ref;
}

Ref Declaration::IndexOutput(std::string_view field, std::string_view name, const Shape& shape,
                             int lowest, int64_t limit) {
  return AddOutput(field, name, {DType::kInt32, shape, {lowest, static_cast<int32_t>(limit - 1)}});
}

void Declaration::ReadsOnlyWhereCovered(Ref input, Ref face_id) {
  if (input.exists()) step_.input_masks[input.role] = face_id.id;
}

void Declaration::ReadsGradientOnlyWhereCovered(Ref output, Ref face_id) {
  if (output.exists()) listing_.plan.slots[output.id].gradient_mask = face_id.id;
}

void Declaration::PreparesBeside(Ref face_id, const std::vector<Ref>& inputs, int64_t size) {
  if (!ok() || listing_.plan.cut.exists()) return;  // A run of a piece may leave steps out.
  const auto producer = [&](Ref ref) {
    return ref.exists() ? listing_.plan.slots[ref.id].producer : -1;
  };
  const int beside = producer(face_id);
  if (beside < 0 ||
      std::ranges::any_of(inputs, [&](Ref input) { return producer(input) >= beside; }))
    return;
  step_.prepares_beside = beside;
  step_.prepared_size = size;
}

int Declaration::Tally(std::vector<std::string> names, std::optional<int> view_count) {
  Plan& plan = listing_.plan;
  const int views = view_count.value_or(1);
  counts_ = true;
  const int copies = Counters::CopyCount(listing_.device.info());
  const int64_t first = plan.tally_word_count;
  plan.tally_word_count += int64_t{copies} * views * Counters::kPerView;
  plan.tallies.push_back({listing_.index, /*step=*/-1, std::move(names), views, copies, first,
                          view_count.has_value()});
  return tallies_.emplace_back(static_cast<int>(plan.tallies.size()) - 1);
}

int Declaration::Guard(absl::StatusCode code, std::string_view message) {
  Plan& plan = listing_.plan;
  counts_ = true;
  plan.guards.push_back({code, listing_.label, std::nullopt, std::string(message)});
  return static_cast<int>(plan.guards.size()) - 1;
}

int Declaration::ElementGuard(std::string_view field, Ref input, std::string_view complaint) {
  const int index = Guard(absl::StatusCode::kInvalidArgument, complaint);
  if (!input.exists()) return index;
  const Plan::Slot& slot = listing_.plan.slots[input.id];
  Plan::Guard& guard = listing_.plan.guards[index];
  absl::StrAppend(&guard.subject, ": ", field, ": tensor ", Quote(slot.name));
  guard.shape = listing_.plan.WholeType(input.id).shape;
  if (slot.is_piece) guard.view_element_count = ElementCount(slot.type.shape) / cut().piece_views;
  return index;
}

int Declaration::ElementGuard(std::string_view subject, const Shape& shape, absl::StatusCode code,
                              std::string_view complaint) {
  const int index = Guard(code, complaint);
  Plan::Guard& guard = listing_.plan.guards[index];
  absl::StrAppend(&guard.subject, ": ", subject);
  guard.shape = shape;
  if (!is_piece() || !shared_outputs_.empty() || shape.empty()) return index;
  guard.view_element_count = ElementCount(shape) / cut().piece_views;
  guard.shape->front() = cut().views;
  return index;
}

std::string Declaration::Temporary(std::string_view hint) {
  std::string name = absl::StrCat("#", listing_.index, ".", listing_.temporaries.size(), "/", hint);
  listing_.temporaries.insert(name);
  return name;
}

void Declaration::Add(OperatorPtr op) {
  if (!ok()) return;
  Declaration added(listing_);
  added.step_.inputs.reserve(kUsualInputCount);
  added.step_.input_masks.reserve(kUsualInputCount);
  op->Declare(added);
  if (added.is_piece()) added.MarkPieceOutputs();
  if (!ok()) return;
  Plan& plan = listing_.plan;
  if (added.counts_) plan.last_counting_step = static_cast<int>(plan.steps.size());
  for (const int tally : added.tallies_)
    plan.tallies[tally].step = static_cast<int>(plan.steps.size());
  for (const int id : added.step_.outputs) {
    plan.slots[id].producer = static_cast<int>(plan.steps.size());
  }
  added.step_.op = std::move(op);
  added.step_.operator_index = listing_.index;
  plan.steps.push_back(std::move(added.step_));
}

Ref Declaration::Input(std::string_view field, std::string_view name, DType dtype,
                       std::string_view pattern) {
  Require(!name.empty(), field, "is required");
  const auto found = listing_.plan.ids.find(name);
  if (found == listing_.plan.ids.end() || !MayName(name)) {
    Require(false, field,
            absl::StrCat("no input or earlier operator gives a tensor named ", Quote(name)));
  }
  if (!ok()) return {};

  Ref ref{found->second};
  if (cut().exists()) {
    ref.id = InForm(field, ref.id, TakesPiece(ref.id, name, pattern));
    step_.is_piece |= IsPiece(ref);
    if (!ok()) return {};
  }
  const TensorType& type = listing_.plan.slots[ref.id].type;
  const std::optional<int64_t> view_stride =
      type.dtype == dtype ? bindings_.Match(type.shape, pattern) : std::nullopt;
  if (!view_stride) {
    Require(false, field,
            absl::StrCat("tensor ", Quote(name), " is ", DTypeName(type.dtype), " ",
                         FormatShape(type.shape), "; expected ", DTypeName(dtype), " ",
                         bindings_.Describe(pattern)));
    return {};
  }
  ref.view_stride = *view_stride;
  ref.role = static_cast<int>(step_.inputs.size());
  step_.inputs.push_back(ref.id);
  step_.input_masks.push_back(-1);
  return ref;
}

Shape Declaration::Expand(std::string_view field, std::string_view pattern) {
  std::optional<Shape> shape = bindings_.Expand(pattern);
  if (!shape)
    Require(false, field, absl::StrCat("no input gives the sizes of ", pattern),
            absl::StatusCode::kInternal);
  return std::move(shape).value_or(Shape{});
}

std::string Declaration::FieldPath(std::string_view parent, std::string_view field) {
  return absl::StrCat(parent, parent.empty() ? "" : ".", field);
}

Ref Declaration::AddOutput(std::string_view field, std::string_view name, const TensorType& type) {
  if (name.empty() || !ok()) return {};
  if (!listing_.temporaries.contains(name)) {
    const absl::Status named = CheckTensorName(name);
    Require(named.ok(), field, named.message());
  }
  const absl::Status fits = CheckShape(type.shape);
  Require(fits.ok(), field, fits.message(), fits.code());
  Plan& plan = listing_.plan;
  if (plan.ids.contains(name)) {
    Require(false, field, absl::StrCat("a tensor named ", Quote(name), " exists already"));
  }
  if (!ok()) return {};
  const Ref ref{static_cast<int>(plan.slots.size())};
  plan.ids.emplace(name, ref.id);
  plan.slots.push_back({.name = std::string(name), .type = type});
  step_.outputs.push_back(ref.id);
  return ref;
}

bool Declaration::MayName(std::string_view name) const {
  return !name.starts_with('#') || listing_.temporaries.contains(name);
}

}  // namespace bitraster
