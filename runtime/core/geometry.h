// A convolution's sizes: derived from its operands and parameters, or checked against them, with the arithmetic shown.
// The generated fake kernels apply the same rules.
#pragma once

#include "patches.h"
#include "size.h"
#include "view.h"

#include <vector>

namespace opforge OPFORGE_HIDDEN {

// Every kind relates an image [N, C, H...], a filter [K, C / groups, R...] and an output [N, K, P...].
enum class ConvKind {
  kForward,         // gives the output
  kTransposed,      // gives the image, and derives its size
  kInputGradient,   // gives the image, of a stated size
  kWeightGradient,  // gives the filter, of a stated size
};

// As a binding states it. The shape that the kind derives is left empty.
struct Convolution {
  using Sizes = std::initializer_list<Size>;

  ConvKind kind;
  std::string_view result_axes;  // the letter of the op's result axis for each of the convolution's own
  std::vector<Size> image_sizes;
  std::vector<Size> filter_sizes;
  std::vector<Size> output_sizes;
  std::vector<Size> strides;
  std::vector<Size> paddings;  // none for "same"
  std::vector<Size> dilations;
  std::vector<Size> output_paddings;
  std::vector<Size> filled;  // pad(): before and after, for each axis
  Size group_count = 1;

  Convolution(ConvKind which, const char* axes) : kind(which), result_axes(axes) {}

  Convolution& image(Sizes sizes) { return set(image_sizes, sizes); }
  Convolution& filter(Sizes sizes) { return set(filter_sizes, sizes); }
  Convolution& output(Sizes sizes) { return set(output_sizes, sizes); }
  Convolution& stride(Sizes sizes) { return set(strides, sizes); }
  Convolution& padding(Sizes sizes) { return set(paddings, sizes); }
  Convolution& dilation(Sizes sizes) { return set(dilations, sizes); }
  Convolution& output_padding(Sizes sizes) { return set(output_paddings, sizes); }
  Convolution& pad(Sizes sizes) { return set(filled, sizes); }
  Convolution& groups(const Size& count) {
    group_count = count;
    return *this;
  }

 private:
  [[gnu::cold, gnu::noinline]] Convolution& set(std::vector<Size>& field, Sizes sizes) {
    field = sizes;
    return *this;
  }
};

// The names that a convolution gives the sizes of its result.
constexpr std::string_view kDerivedSizes[] = {"_size0", "_size1", "_size2", "_size3", "_size4"};

struct Geometry {
  struct Axis {
    int64_t image = 1;
    int64_t filter = 1;
    int64_t output = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t padding_before = 0;
    int64_t padding_after = 0;
    int64_t filled_before = 0;
    int64_t filled_after = 0;
    int64_t output_padding = 0;

    int64_t padded() const { return image + filled_before + filled_after + padding_before + padding_after; }
    int64_t reach() const { return dilation * (filter - 1) + 1; }
  };

  ConvKind kind = ConvKind::kForward;
  int rank = 0;
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t filters = 1;
  int64_t groups = 1;
  Axis axes[kSpatialAxes];  // the last `rank` are real

  const Axis& axis(int number) const { return axes[kSpatialAxes - rank + number]; }

  Extents result_sizes() const {
    Extents sizes = {batch, kind == ConvKind::kForward ? filters : channels};
    if (kind == ConvKind::kWeightGradient) sizes = {filters, channels / groups};
    for (int i = 0; i < rank; ++i) {
      const Axis& own = axis(i);
      sizes.push_back(kind == ConvKind::kForward          ? own.output
                      : kind == ConvKind::kWeightGradient ? own.filter
                                                          : own.image);
    }
    return sizes;
  }

  // The formula for a size, then the same with its numbers.
  [[gnu::cold]] std::string show_arithmetic(int number) const {
    const Axis& a = axis(number);
    const auto n = [](int64_t value) { return std::to_string(value); };
    const std::string padding = n(a.padded() - a.image);
    const std::string reach = n(a.dilation) + " * (" + n(a.filter) + " - 1)";
    if (kind == ConvKind::kTransposed) {
      return "(size - 1) * stride - padding + dilation * (filter - 1) + output_padding + 1 = (" + n(a.output) +
             " - 1) * " + n(a.stride) + " - " + padding + " + " + reach + " + " + n(a.output_padding) +
             " + 1 = " + n(a.image);
    }
    return "(size + padding - dilation * (filter - 1) - 1) // stride + 1 = (" + n(a.image) + " + " + padding + " - " +
           reach + " - 1) // " + n(a.stride) + " + 1 = " + n(floor_divide(a.padded() - a.reach(), a.stride) + 1);
  }

  bool gives_image() const { return kind == ConvKind::kTransposed || kind == ConvKind::kInputGradient; }
};

namespace detail {

inline int64_t within(std::string_view what, int64_t value, int64_t least, int64_t most = kMaxSpatialSize) {
  if (value >= least && value <= most) return value;
  fail({what, " must be at ", value < least ? "least " : "most ", std::to_string(value < least ? least : most),
        ", got ", std::to_string(value)});
}

inline void resolve_axis(Geometry& geometry, const Convolution& convolution, int number, const NamedSizes& named) {
  Geometry::Axis& axis = geometry.axes[kSpatialAxes - geometry.rank + number];
  const auto read = [&](std::string_view what, const std::vector<Size>& sizes, int index, int64_t least) {
    return sizes.empty() ? least : within(what, sizes[index].evaluate(named).value(), least);
  };
  axis.image = read("the input's size", convolution.image_sizes, 2 + number, 0);
  axis.filter = read("the filter's size", convolution.filter_sizes, 2 + number, 1);
  axis.output = read("the input's size", convolution.output_sizes, 2 + number, 0);
  axis.stride = read("stride", convolution.strides, number, 1);
  axis.dilation = read("dilation", convolution.dilations, number, 1);
  axis.output_padding = read("output_padding", convolution.output_paddings, number, 0);
  axis.filled_before = read("pad", convolution.filled, 2 * number, 0);
  axis.filled_after = read("pad", convolution.filled, 2 * number + 1, 0);
  axis.padding_before = axis.padding_after = read("padding", convolution.paddings, number, 0);
  if (convolution.paddings.empty()) {
    within("with padding=\"same\", stride", axis.stride, 1, 1);
    axis.padding_before = (axis.reach() - 1) / 2;
    axis.padding_after = axis.reach() - 1 - axis.padding_before;
  }

  const auto where = [&] { return "spatial dimension " + std::to_string(number); };
  if (convolution.kind == ConvKind::kTransposed) {
    within("output_padding", axis.output_padding, 0, larger(axis.stride, axis.dilation) - 1);
    within("the input's size", axis.output, 1);
    axis.image = (axis.output - 1) * axis.stride - 2 * axis.padding_before + axis.reach() + axis.output_padding;
    if (axis.image < 1) fail({"the result would be empty in ", where(), ": ", geometry.show_arithmetic(number)});
  } else if (axis.padded() < axis.reach() && axis.reach() > 1) {  // an index, with its one tap, may be empty
    fail({"the filter is larger than the padded input in ", where(), ": ", geometry.show_arithmetic(number)});
  } else {
    const int64_t derived = floor_divide(axis.padded() - axis.reach(), axis.stride) + 1;
    if (convolution.kind != ConvKind::kForward && axis.output != derived) {
      fail({"grad_output has size ", std::to_string(axis.output), " in ", where(), ", but ",
            geometry.show_arithmetic(number)});
    }
    axis.output = derived;
  }
  within("the padded size", axis.padded(), 0);
}

}  // namespace detail

inline Geometry resolve_geometry(const Convolution& convolution, const NamedSizes& named) {
  const auto size = [&](const std::vector<Size>& sizes, int axis) {
    return detail::within("a batch or channel count", sizes[axis].evaluate(named).value(), 0,
                          axis == 0 ? INT64_MAX : 1 << 30);
  };
  const auto n = [](int64_t value) { return std::to_string(value); };
  const bool has_image = !convolution.image_sizes.empty();
  Geometry geometry = {convolution.kind, static_cast<int>(convolution.filter_sizes.size()) - 2};
  geometry.groups = detail::within("groups", convolution.group_count.evaluate(named).value(), 1);
  geometry.filters = detail::within("the number of filters", size(convolution.filter_sizes, 0), 0, 1 << 30);
  geometry.channels =
      detail::within("the number of channels", size(convolution.filter_sizes, 1) * geometry.groups, 0, 1 << 30);
  geometry.batch = size(has_image ? convolution.image_sizes : convolution.output_sizes, 0);

  if (geometry.filters % geometry.groups != 0) {
    fail({"the weight's first size, ", n(geometry.filters), ", is not a multiple of groups = ", n(geometry.groups)});
  }
  if (has_image && size(convolution.image_sizes, 1) != geometry.channels) {
    fail({"the input has ", n(size(convolution.image_sizes, 1)), " channels, but the weight's second size * groups = ",
          n(size(convolution.filter_sizes, 1)), " * ", n(geometry.groups), " = ", n(geometry.channels)});
  }
  if (!convolution.output_sizes.empty() &&
      (size(convolution.output_sizes, 0) != geometry.batch || size(convolution.output_sizes, 1) != geometry.filters)) {
    fail({has_image ? "grad_output" : "the input", " must start with sizes [", n(geometry.batch), ", ",
          n(geometry.filters), "], the batch and the weight's first, got [", n(size(convolution.output_sizes, 0)), ", ",
          n(size(convolution.output_sizes, 1)), "]"});
  }
  for (int axis = 0; axis < geometry.rank; ++axis) detail::resolve_axis(geometry, convolution, axis, named);
  return geometry;
}

// A size of an argument that the convolution's result must have too.
inline void check_derived_size(const Geometry& geometry, int axis, const Size& size, const NamedSizes& named) {
  const Extents sizes = geometry.result_sizes();
  const int64_t given = size.evaluate(named).value_or(sizes[axis]);
  if (given == sizes[axis]) return;
  const NamedSize* source = named.find(size.name());
  const bool derived = axis >= 2 && (geometry.kind == ConvKind::kForward || geometry.kind == ConvKind::kTransposed);
  fail({size.text(), source != nullptr ? " (from " + std::string(source->source) + ")" : "", " must be ",
        std::to_string(sizes[axis]), ", got ", std::to_string(given), ": the convolution gives ",
        list_sizes(sizes.data(), sizes.size()), derived ? ", where " + geometry.show_arithmetic(axis - 2) : ""});
}

}  // namespace opforge
