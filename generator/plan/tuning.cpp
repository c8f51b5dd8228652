#include "plan/tuning.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "check/kernels.h"

namespace opforge::gen {
namespace {

constexpr const char* kInnerAxes[] = {"kk", "kn", "mk", "mn"};

// A parameter that the entry does not name may have any dtype.
bool fits(const Definition& definition, const Variant& variant, const std::string& dtypes) {
  return std::ranges::all_of(split(dtypes, ','), [&](const std::string& item) {
    return std::ranges::any_of(definition.signature.parameters, [&](const Parameter& parameter) {
      return parameter.has_dtype() && item == cat(parameter.name, '=', variant.dtype_of(parameter.type).name);
    });
  });
}

bool has_kernel(const ProductKind& kind, const TunedKernel& kernel) {
  const auto* name = std::ranges::find(kFamilyNames, kernel.family);
  if (name == std::end(kFamilyNames)) return false;
  const auto family = static_cast<Family>(name - std::begin(kFamilyNames));
  const TileShape tile = {kernel.tile[0], kernel.tile[1]};
  return has_tile(kind, tile, family) || (family == Family::kSm90 && kind.can_flip() && is_flipped_tile(tile));
}

}  // namespace

void apply_tuning(Library& library, const Strings& entries) {
  for (const std::string& entry : entries) {
    std::istringstream words(entry);
    std::string name;
    std::string dtypes;
    TunedKernel kernel;
    words >> name >> dtypes >> kernel.multiprocessors >> kernel.m >> kernel.n >> kernel.k >> kernel.batches >>
        kernel.inner_axes >> kernel.family >> kernel.tile[0] >> kernel.tile[1] >> kernel.cluster[0] >>
        kernel.cluster[1] >> kernel.splits;
    if (!words || std::ranges::count(kInnerAxes, kernel.inner_axes) == 0)
      throw std::invalid_argument("a bad tuning entry: " + entry);

    const auto op = std::ranges::find(library.ops, name, &Op::name);
    if (op == library.ops.end() || !is_known_cluster(kernel.cluster)) continue;
    for (Definition& definition : op->definitions) {
      for (Variant& variant : definition.variants) {
        if (definition.body.product && fits(definition, variant, dtypes) &&
            has_kernel(kind_of(definition, variant), kernel))
          variant.tuned.push_back(kernel);
      }
    }
  }
}

}  // namespace opforge::gen
