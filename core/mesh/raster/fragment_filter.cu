#include "core/mesh/raster/fragment_filter.h"

namespace bitraster {

FragmentFilterRefs FragmentFilterRefs::Declare(Declaration& plan, const MaterialFilter& filter,
                                               const std::string& faces) {
  FragmentFilterRefs refs;
  for (const MaterialRule& rule : filter.rules) {
    const TextureMap& map = rule.map;
    Rule own{{.cutoff = rule.cutoff.value_or(0),
              .hidden = rule.hidden,
              .culls_back = rule.culls_back,
              .cuts = rule.cutoff.has_value(),
              .nearest = map.filter == Filter::kNearest,
              .borders = {map.boundary, map.boundary_v.value_or(map.boundary)}},
             plan.OptionalFloats("color", rule.color, "B?,4"),
             plan.OptionalFloats("texels", map.texels, "B?,_,_,2|B?,_,_,4")};
    if (own.texels.exists()) {
      const Shape shape = plan.shape(own.texels);
      own.settings.height = static_cast<int>(shape[shape.size() - 3]);
      own.settings.width = static_cast<int>(shape[shape.size() - 2]);
      own.settings.channels = static_cast<int>(shape.back());
    }
    refs.rules_.push_back(own);
  }
  if (refs.rules_.size() > 1) {
    refs.face_materials_ =
        plan.Indices("face_materials", filter.face_materials, "F", 0, std::ssize(refs.rules_));
  }
  if (!filter.uv.values.empty())
    refs.uv_ = AttributeRefs::DeclareAnother(plan, "uv", filter.uv, faces);
  if (!filter.colors.values.empty())
    refs.colors_ = AttributeRefs::DeclareAnother(plan, "colors", filter.colors, faces);
  plan.Scratch(std::ssize(refs.rules_) * int64_t{sizeof(FragmentRule)});
  return refs;
}

FragmentFilter FragmentFilterRefs::Read(const Context& context, Buffer<FragmentRule>& table) const {
  if (rules_.empty()) return {};
  std::vector<FragmentRule> rules;
  for (const Rule& rule : rules_) {
    rules.push_back(rule.settings);
    rules.back().color = context.ReadPerView(rule.color);
    rules.back().texels = context.ReadPerView(rule.texels);
  }
  table = context.device().AllocateCopy(rules);
  return {table.get(), context.Read<int32_t>(face_materials_), uv_.Read(context),
          colors_.Read(context)};
}

}  // namespace bitraster
