// Builds the descriptors through which Hopper's copy engine sees a matrix.
#pragma once

#include "../kernels/families.h"
#include "device.h"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

inline CUtensorMapDataType map_type(int bytes, bool rounds_to_tf32) {
  if (rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
         : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
         : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                      : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

inline CUtensorMapSwizzle swizzle_of(int line_bytes) {
  return line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
}

// DRAM gives two lines at once faster than each alone, unless a row's lines straddle those of the cache.
inline CUtensorMapL2promotion promotion_for(int64_t pitch_bytes) {
  return pitch_bytes % kLineBytes == 0 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
}

struct MapRequest {
  Matrix matrix;  // with aligned rows
  int64_t rows;
  int64_t columns;
  int element_bytes;
  int box_lines;
  bool rounds_to_tf32;  // wgmma itself would truncate
  int line_bytes = kLineBytes;
};

inline TensorMap encode_map(const Device& device, const MapRequest& request, const GemmShape& shape) {
  const Matrix& matrix = request.matrix;
  const int bytes = request.element_bytes;

  // An axis of length 1 is never stepped along, but its stride must still be a multiple of 16.
  const int64_t lengths[] = {request.rows, shape.inner_batches_of(matrix), shape.outer_batches_of(matrix)};
  const int64_t steps[] = {matrix.row_stride, matrix.inner_stride, matrix.outer_stride};
  cuuint64_t sizes[4] = {static_cast<cuuint64_t>(request.columns)};
  cuuint64_t strides[3];
  for (int axis = 0; axis < 3; ++axis) {
    sizes[axis + 1] = lengths[axis];
    strides[axis] = lengths[axis] == 1 ? round_up<int64_t>(request.columns * bytes, 16) : steps[axis] * bytes;
  }
  const cuuint32_t box[] = {static_cast<cuuint32_t>(request.line_bytes / bytes),
                            static_cast<cuuint32_t>(request.box_lines), 1, 1};
  const cuuint32_t every_element[] = {1, 1, 1, 1};

  CUtensorMap map;
  check_map(device.encode_tiled(&map, map_type(bytes, request.rounds_to_tf32), 4, matrix.data, sizes, strides, box,
                                every_element, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(request.line_bytes),
                                promotion_for(matrix.row_stride * bytes), CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return bit_cast<TensorMap>(map);
}

// What a stage holds of an operand, and how many blocks load it together.
struct Share {
  int rows;
  int blocks;
};

inline Operand describe_operand(const Device& device, const OperandPlan& plan, int rows, Share share,
                                const GemmShape& shape, int element_bytes) {
  const int box_rows = plan.transposed ? kLineBytes / element_bytes : share.rows / share.blocks;
  const MapRequest request = {plan.transposed ? transpose(plan.matrix) : plan.matrix,
                              plan.transposed ? shape.k : rows,
                              plan.transposed ? rows : shape.k,
                              element_bytes,
                              box_rows,
                              element_bytes == 4};
  return {encode_map(device, request, shape),
          rows,
          round_up(share.rows, box_rows) * kLineBytes,
          box_rows,
          plan.transposed,
          share.blocks > 1,
          plan.matrix.outer_stride != 0,
          plan.matrix.inner_stride != 0};
}

}  // namespace sm90
}  // namespace opforge
