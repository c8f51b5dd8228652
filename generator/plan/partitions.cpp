#include "plan/partitions.h"

#include <algorithm>

namespace opforge::gen {
namespace {

bool mentions(const Size& size, const std::string& name) { return std::ranges::count(size.names(), name) > 0; }

// Whether the body, or a convolution's settings, would notice that the size had changed.
bool depends_on_size(const Definition& definition, const std::string& name) {
  const auto is_read = [&](const Value& value) { return value.kind == Value::Kind::kSize && value.name == name; };
  return definition.signature.find(name) || std::ranges::any_of(definition.body.values, is_read);
}

// The axes that `letter_of(read)` names in each read, provided that they are all the uses of one size.
template <typename LetterOf>
std::optional<std::map<size_t, int>> find_axes(const Definition& definition, const Fusion& fusion,
                                               const LetterOf& letter_of) {
  const std::vector<Parameter>& parameters = definition.signature.parameters;
  std::vector<const Read*> reads;
  for (const auto* list : {&fusion.operands, &fusion.inputs}) {
    for (const Read& read : *list) reads.push_back(&read);
  }
  for (const auto* index : {&fusion.gather, &fusion.offsets}) {
    if (*index) reads.push_back(&**index);
  }

  std::map<size_t, size_t> places;
  std::map<size_t, int> axes;
  for (const Read* read : reads) {
    const size_t place = read->axes.find(letter_of(*read));
    if (places.try_emplace(read->parameter, place).first->second != place) return std::nullopt;
    if (place != std::string::npos) axes[read->parameter] = static_cast<int>(place);
  }
  if (axes.empty()) return std::nullopt;
  const Size& size = parameters[axes.begin()->first].shape.sizes[axes.begin()->second];
  if (!size.is_name() || depends_on_size(definition, size.text())) return std::nullopt;
  for (size_t i = 0; i < parameters.size(); ++i) {
    for (int axis = 0; axis < parameters[i].shape.named_rank(); ++axis) {
      const Size& own = parameters[i].shape.sizes[axis];
      if (axes.contains(i) && axes[i] == axis ? own != size : mentions(own, size.text())) return std::nullopt;
    }
  }
  return axes;
}

// How a value changes with the product's sum.
enum class Dependence { kNone, kLinear, kOther };

}  // namespace

std::vector<Partition> find_partitions(const Definition& definition, const Fusion& fusion) {
  const std::optional<Convolution>& convolution = definition.body.convolution;
  if (definition.body.written || (convolution && convolution->is_gradient())) return {};
  std::vector<Partition> partitions;
  for (const char letter : fusion.results[0].axes) {
    if (letter == '1' || letter == 'k' || letter == '#' || (letter == 'm' && fusion.ragged == Ragged::kRows)) continue;

    // A convolution's operands have letters of their own. It comes apart by image, and in one group by filter.
    const bool is_batch = convolution && letter == fusion.convolution_axes[0];
    const bool is_filter = convolution && letter == fusion.convolution_axes[1] &&
                           convolution->kind == ConvKind::kForward && convolution->groups.is_one();
    if (convolution && !is_batch && !is_filter) continue;
    const auto axes = find_axes(definition, fusion, [&](const Read& read) {
      const bool is_image =
          convolution && (&read == fusion.operands.data() || (fusion.gather && &read == &*fusion.gather));
      return (is_batch && is_image) || (is_filter && &read == &fusion.operands[1]) ? 'A' : letter;
    });
    if (!axes) continue;
    Partition& partition = partitions.emplace_back(Partition{*axes});
    for (const FusedResult& result : fusion.results)
      partition.result_axes.push_back(static_cast<int>(result.axes.find(letter)));
  }
  return partitions;
}

std::optional<SumPartition> find_sum_partition(const Definition& definition, const Fusion& fusion) {
  const Body& body = definition.body;
  if (!body.product || body.convolution || body.written || fusion.ragged == Ragged::kSum) return std::nullopt;
  const auto axes = find_axes(definition, fusion, [](const Read& /*read*/) { return 'k'; });
  if (!axes) return std::nullopt;

  SumPartition partition = {*axes};
  std::vector<Dependence> found;
  for (const Step& step : fusion.steps) {
    const Value& value = body.values[step.value];
    const std::string_view name = value.function != nullptr ? value.function->name : "";
    const auto count = [&](Dependence wanted) {
      return std::ranges::count_if(step.operands, [&](size_t operand) { return found[operand] == wanted; });
    };
    // A tensor that is left out is 0, and so is as linear as the sum.
    const bool is_zero = step.input && definition.signature.parameters[value.parameter].defaults_to_none();
    if (is_zero) partition.absent.push_back(value.parameter);
    const bool stays_linear = is_one_of(name, "add sub") ? count(Dependence::kLinear) == 2
                              : name == "div"            ? found[step.operands[1]] == Dependence::kNone
                                              : is_one_of(name, "mul neg") && count(Dependence::kLinear) == 1;
    found.push_back(value.kind == Value::Kind::kProduct || is_zero          ? Dependence::kLinear
                    : count(Dependence::kNone) == std::ssize(step.operands) ? Dependence::kNone
                    : stays_linear && count(Dependence::kOther) == 0        ? Dependence::kLinear
                                                                            : Dependence::kOther);
  }
  const auto is_linear = [&](const FusedResult& result) { return found[result.step] == Dependence::kLinear; };
  return std::ranges::all_of(fusion.results, is_linear) ? std::optional(partition) : std::nullopt;
}

}  // namespace opforge::gen
