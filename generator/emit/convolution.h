// How a convolution's parameters are listed, in the binding and in the fake kernel alike.
#pragma once

#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "check/model.h"

namespace opforge::gen {

// Those that it has, under the names that both use.
inline std::vector<std::pair<std::string_view, std::vector<Size>>> named_parameters(const Convolution& convolution) {
  std::vector<std::pair<std::string_view, std::vector<Size>>> named = {{"image", convolution.image},
                                                                       {"filter", convolution.filter},
                                                                       {"output", convolution.output},
                                                                       {"stride", convolution.stride},
                                                                       {"padding", convolution.padding},
                                                                       {"dilation", convolution.dilation},
                                                                       {"output_padding", convolution.output_padding},
                                                                       {"pad", convolution.filled}};
  std::erase_if(named, [](const auto& entry) { return entry.second.empty(); });
  return named;
}

inline std::string_view kind_name(ConvKind kind) {
  constexpr std::array<std::string_view, 4> kNames = {"Forward", "Transposed", "InputGradient", "WeightGradient"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace opforge::gen
