// All the device code. It includes no host header, so NVRTC can compile it.
#pragma once

#include "conv_support.cuh"
#include "depthwise_conv.cuh"
#include "depthwise_gradient.cuh"
#include "direct_conv.cuh"
#include "dot_gemm.cuh"
#include "elementwise.cuh"
#include "entry.cuh"
#include "find_spans.cuh"
#include "narrow_conv.cuh"
#include "reduce_splits.cuh"
#include "repack.cuh"
#include "rows.cuh"
#include "simt_gemm.cuh"
#include "sm80_gemm.cuh"
#include "thin_gemm.cuh"
#include "window_conv.cuh"

#ifndef OPFORGE_INSTANCES_APART
#include "sm90_gemm.cuh"
#endif
