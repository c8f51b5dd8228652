#include "derive/frame.h"

#include <array>
#include <cctype>

namespace opforge::gen {
namespace {

Strings size_names(ConvRole role, size_t rank) {
  constexpr std::array<std::string_view, 3> kLetters = {"NCI", "KGR", "NKO"};
  const std::string_view letters = kLetters.at(static_cast<size_t>(role));
  Strings names = {cat(letters[0]), cat(letters[1])};
  for (size_t axis = 0; axis < rank; ++axis) names.push_back(cat(letters[2], axis));
  return names;
}

}  // namespace

Frame::Frame(const Definition& definition, const Fusion& fusion)
    : has_leading_(definition.body.results[0].shape().has_leading), has_ragged_rows_(fusion.ragged == Ragged::kRows) {
  const Body& body = definition.body;
  for (size_t axis = 0; axis < fusion.results[0].axes.size(); ++axis) {
    const char letter = fusion.results[0].axes[axis];
    if (letter == '#' || (letter != 'k' && !body.results[0].shape().sizes[axis].is_one())) real_ += letter;
  }
  order_ = real_;
  if (body.convolution) {
    order_ = fusion.convolution_axes;
    const Strings names = size_names(role_of_result(body.convolution->kind), order_.size() - 2);
    for (size_t axis = 0; axis < order_.size(); ++axis) {
      if (order_[axis] == '1') order_[axis] = static_cast<char>('v' + axis);
      names_[order_[axis]] = names[axis];
    }
  } else if (body.product) {
    std::erase_if(order_, [](char letter) { return letter == 'm' || letter == 'n'; });
    order_ += "mn";
  } else if (body.row_length) {
    order_ += 'k';
  }
}

std::string Frame::letters_of(const Read& read) const {
  std::string letters = read.axes;
  for (char& letter : letters) letter = letter == '#' && has_ragged_rows_ ? 'm' : letter;
  return letters;
}

std::string Frame::shape_of(std::string_view order, std::string_view letters, bool has_leading) const {
  Strings sizes(has_leading ? 1 : 0, "...");
  for (const char letter : order) {
    sizes.push_back(letters.find(letter) == std::string_view::npos ? "1"
                    : names_.contains(letter)                      ? names_.at(letter)
                    : letter == '#'                                ? "GROUPS"
                                                                   : cat(static_cast<char>(std::toupper(letter))));
  }
  return cat('[', sizes.empty() ? "()" : join(sizes, ", "), ']');
}

ConvRole role_of_result(ConvKind kind) {
  return kind == ConvKind::kForward          ? ConvRole::kOutput
         : kind == ConvKind::kWeightGradient ? ConvRole::kFilter
                                             : ConvRole::kImage;
}

ConvRole role_of_operand(ConvKind kind, size_t operand) {
  const ConvRole result = role_of_result(kind);
  if (operand == 0) return result == ConvRole::kImage ? ConvRole::kOutput : ConvRole::kImage;
  return result == ConvRole::kFilter ? ConvRole::kOutput : ConvRole::kFilter;
}

Symbol convolve(Program& program, ConvRole wanted, size_t rank, const std::map<ConvRole, Passed>& passed,
                const std::map<ConvRole, const DType*>& dtypes) {
  constexpr std::array<const char*, 3> kRoleNames = {"image", "filter", "output"};
  const auto name_of = [&](ConvRole role) { return std::string(kRoleNames.at(static_cast<size_t>(role))); };
  std::map<std::string, Symbol> words;
  const auto number = [&](const std::string& name, const std::string& type) {
    words[name] = program.given(name, type, {"_" + name, "", false});
    return name;
  };
  for (const auto& [role, source] : passed) {
    const std::string type = cat(dtypes.at(role)->name, '[', join(size_names(role, rank), ", "), ']');
    words[name_of(role)] = program.given(name_of(role), type, source);
  }
  const std::string list = cat("int[", rank, ']');
  Strings settings;
  for (const char* name : {"stride", "padding", "dilation"}) settings.push_back(number(name, list));
  settings.push_back(number("groups", "int"));

  std::string image = "image";
  if (wanted != ConvRole::kImage) {
    number("widths", cat("int[", 2 * rank, ']'));
    image = cat("pad(image, widths, value=", number("fill", "float"), ')');
  }
  // Sizes are ints of their own, because PyTorch keeps no symbols in a list.
  Strings sizes;
  for (size_t axis = 0; wanted != ConvRole::kOutput && axis < rank + 2; ++axis)
    sizes.push_back(number(cat(name_of(wanted), axis), "int"));
  const std::string shape = cat('(', join(sizes, ", "), ')');
  const std::string call = wanted == ConvRole::kOutput   ? cat('(', image, ", filter, None")
                           : wanted == ConvRole::kFilter ? cat("_weight(", image, ", ", shape, ", output")
                                                         : cat("_input(", shape, ", filter, output");
  return program.multiply(cat("conv", rank, 'd', call, ", ", join(settings, ", "), ')'), words);
}

}  // namespace opforge::gen
