// The index arithmetic that makes a convolution a product without an im2col buffer. The first operand is a
// matrix of patches: a position of the filter by a term of its sum. Gathered rows are patches of one pixel.
#pragma once

#include "epilogue.h"

namespace opforge OPFORGE_HIDDEN {

constexpr int kSpatialAxes = 3;  // depth, height, width; a smaller convolution has 1s in front
constexpr int kMaxSpatialSize = 1 << 28;

// Splits a number into four digits, the last running fastest. A digit may run past its limit, into padding.
class Odometer {
 public:
  struct Digits {
    int at[4];
    bool inside;

    OPFORGE_HOST_DEVICE constexpr int64_t offset(const int64_t (&strides)[4]) const {
      return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
    }
  };

  constexpr Odometer() = default;
  OPFORGE_HOST_DEVICE constexpr Odometer(const int* extents, const int* limits) {
    for (int axis = 0; axis < 4; ++axis) limits_[axis] = limits[axis];
    for (int axis = 1; axis < 4; ++axis) extents_[axis - 1] = Divisor(larger(extents[axis], 1));
  }

  OPFORGE_HOST_DEVICE constexpr Digits operator[](int number) const {
    const Divisor::Result third = extents_[2].divide(number);
    const Divisor::Result second = extents_[1].divide(third.quotient);
    const Divisor::Result first = extents_[0].divide(second.quotient);
    return {{first.quotient, first.remainder, second.remainder, third.remainder},
            first.quotient < limits_[0] && first.remainder < limits_[1] && second.remainder < limits_[2] &&
                third.remainder < limits_[3]};
  }

  OPFORGE_HOST_DEVICE constexpr int limit(int axis) const { return limits_[axis]; }

  OPFORGE_HOST_DEVICE constexpr int number(const Digits& digits) const {
    int total = digits.at[0];
    for (int axis = 1; axis < 4; ++axis) total = total * extents_[axis - 1].value() + digits.at[axis];
    return total;
  }

  // Adds an amount that divides the last extent, without dividing. `inside` is left as it was.
  OPFORGE_HOST_DEVICE constexpr void advance(Digits& digits, int amount) const {
    digits.at[3] += amount;
    for (int axis = 3; axis >= 1; --axis) {
      const bool carries = digits.at[axis] == extents_[axis - 1].value();
      digits.at[axis] = carries ? 0 : digits.at[axis];
      digits.at[axis - 1] += carries ? 1 : 0;
    }
  }

 private:
  Divisor extents_[3];
  int limits_[4] = {};
};

// An index tensor, and the table whose rows it picks.
struct RowIndex {
  const void* data = nullptr;  // null where nothing is indexed
  bool is_int64 = false;
  int64_t table_rows = 0;
  int64_t table_stride = 0;

  // Negative for an index that is out of range.
  OPFORGE_HOST_DEVICE int64_t row_at(int64_t offset) const {
    const int64_t row =
        is_int64 ? static_cast<const int64_t*>(data)[offset] : static_cast<const int32_t*>(data)[offset];
    return row < table_rows ? row : -1;
  }
};

// A tensor of a convolution. Its four strides follow either the positions or the terms; where it is indexed,
// they are those of its index.
struct Laid {
  void* data = nullptr;
  int64_t strides[4] = {};
  int64_t channel_stride = 0;
  int64_t group_stride = 0;
};

// How a filter slides along one axis: it reads pixel position * stride + tap * dilation - padding.
struct Slide {
  int size = 1;
  int stride = 1;
  int dilation = 1;
  int padding = 0;
  int filled_before = 0;  // pixels beyond each end that read as the fill value rather than 0
  int filled_after = 0;

  OPFORGE_HOST_DEVICE bool contains(int pixel) const {
    return static_cast<unsigned>(pixel) < static_cast<unsigned>(size);
  }
  OPFORGE_HOST_DEVICE bool has_value_at(int pixel) const {
    return pixel >= -filled_before && pixel < size + filled_after;
  }
};

struct Patches {
  // A position and a term add up to an element.
  struct Place {
    int64_t offset;
    int pixel[kSpatialAxes];
    int channel;
  };

  Laid image;
  RowIndex gather;
  Slide slides[kSpatialAxes];
  Odometer positions;  // image, depth, height, width
  Odometer terms;      // three taps, channel
  int channels = 0;    // of a group
  bool has_fill = false;

  OPFORGE_HOST_DEVICE Place position(int number) const { return position(positions[number]); }

  OPFORGE_HOST_DEVICE Place position(const Odometer::Digits& digits) const {
    Place place = {digits.at[0] * image.strides[0], {}, 0};
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      move(place, axis, digits.at[axis + 1] * slides[axis].stride - slides[axis].padding);
    }
    if (!digits.inside) place.pixel[0] = kNowhere;
    return place;
  }

  OPFORGE_HOST_DEVICE Place term(int number) const {
    const Odometer::Digits digits = terms[number];
    Place place = {0, {}, digits.at[3]};
    for (int axis = 0; axis < kSpatialAxes; ++axis)
      move(place, axis, digits.inside ? digits.at[axis] * slides[axis].dilation : 0);
    if (!digits.inside) place.pixel[0] = kNowhere;
    return place;
  }

  OPFORGE_HOST_DEVICE bool is_inside(const Place& a, const Place& b) const {
    bool inside = true;
    for (int axis = 0; axis < kSpatialAxes; ++axis) inside &= slides[axis].contains(a.pixel[axis] + b.pixel[axis]);
    return inside;
  }

  // The element's address, `fill` in the padding that has a value, and null wherever it reads as 0.
  template <typename T>
  OPFORGE_HOST_DEVICE const T* find(const Place& a, const Place& b, int group, const T* fill) const {
    if (!is_inside(a, b)) return has_fill && is_filled(a, b) ? fill : nullptr;

    int64_t offset = a.offset + b.offset;
    if (gather.data != nullptr) {
      const int64_t row = gather.row_at(offset);
      if (row < 0) return nullptr;
      offset = row * gather.table_stride;
    }
    return static_cast<const T*>(image.data) + offset + group * image.group_stride +
           (a.channel + b.channel) * image.channel_stride;
  }

 private:
  static constexpr int kNowhere = -3 * kMaxSpatialSize;  // out of reach from any pixel, and twice it is still an int

  OPFORGE_HOST_DEVICE void move(Place& place, int axis, int pixels) const {
    place.pixel[axis] = pixels;
    place.offset += pixels * image.strides[axis + 1];
  }

  OPFORGE_HOST_DEVICE bool is_filled(const Place& a, const Place& b) const {
    bool filled = true;
    for (int axis = 0; axis < kSpatialAxes; ++axis) filled &= slides[axis].has_value_at(a.pixel[axis] + b.pixel[axis]);
    return filled;
  }
};

// Patches as the first operand of a product: its rows are the positions, or for a filter's gradient the terms.
template <typename Product>
struct PatchMatrix {
  using T = typename Product::A;
  Patches patches;
  T fill;

  OPFORGE_HOST_DEVICE Patches::Place row(int number) const {
    return Product::kSumsPositions ? patches.term(number) : patches.position(number);
  }

  OPFORGE_HOST_DEVICE Patches::Place column(int number) const {
    return Product::kSumsPositions ? patches.position(number) : patches.term(number);
  }

  OPFORGE_HOST_DEVICE T read(const Patches::Place& a, const Patches::Place& b, int group) const {
    const T* element = patches.find(a, b, group, &fill);
    return element == nullptr ? T{} : *element;
  }
};

// Where the product's rows lie in the result (tensor 0) and in each input of the epilogue.
template <int kTensors>
struct RowMap {
  Odometer rows;
  int64_t strides[kTensors][4];
  RowIndex scatter;
  const int* last_writers;  // of each row of a scattered table: one row of the product wins it, whole
  bool is_linear;           // every Matrix::row_stride holds too
  int paired_rows;          // if not 0, digits 0 and 2 count pairs of a filter's rows, of which it has this many

  // Negative for a row that is not stored.
  OPFORGE_HOST_DEVICE int64_t result_offset(int row, const Odometer::Digits& digits) const {
    if (!digits.inside || (paired_rows != 0 && 2 * digits.at[0] + digits.at[2] >= paired_rows)) return -1;
    if (scatter.data == nullptr) return digits.offset(strides[0]);
    const int64_t target = scatter.row_at(digits.offset(strides[0]));
    return target >= 0 && last_writers[target] == row ? target * scatter.table_stride : -1;
  }
};

}  // namespace opforge
