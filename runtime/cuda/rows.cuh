// The kernel for reductions and several results. A group of threads shares a row, each holding a few runs of it in
// registers, and the epilogue makes its passes over those. Totals are combined in a fixed order.
#pragma once

#include "../kernels/rows.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace rows {

// A thread's runs within one stretch of its row. Neighbouring threads take neighbouring runs.
struct Share {
  int64_t first;
  int step;
  int left;  // of the row, from `first` on, as far as the stretch goes

  OPFORGE_DEVICE int count(int run) const { return left - run * step; }

  template <typename T>
  OPFORGE_DEVICE T* in(const Operand& operand, T* row, int run) const {
    return row + (first + run * step) * (operand.by_vector ? 1 : operand.tensor.channel_stride);
  }
};

// An input that every row shares is not held: it stays in the cache, and is read where it is used.
template <int kPosition, typename In, int kCount>
class Reader {
 public:
  using T = typename In::Element;
  using Run = Packed<T, In::kByColumn ? kRunLength : 1>;

  OPFORGE_DEVICE Reader(const Operand& input, const Odometer::Digits& row)
      : input_(input),
        row_(static_cast<const T*>(input.tensor.data) + (In::kByRow ? row.offset(input.tensor.strides) : 0)) {
    if (!In::kByColumn && row.inside && input.tensor.data != nullptr) held_[0] = *reinterpret_cast<const Run*>(row_);
  }

  OPFORGE_DEVICE void fetch(const Share& share) {
#pragma unroll
    for (int run = 0; kIsHeld && run < kCount; ++run) held_[run] = load(share, run);
  }

  OPFORGE_DEVICE Run at(const Share& share, int run) const {
    return !In::kByColumn ? held_[0] : kIsHeld ? held_[run % kSlots] : load(share, run);
  }

  // What a result of the whole row sees, which depends on no column.
  OPFORGE_DEVICE auto of_row() const { return widen(In::kByColumn ? T{} : held_[0][0]); }

 private:
  static constexpr bool kIsHeld = In::kByRow && In::kByColumn;
  static constexpr int kSlots = kIsHeld ? kCount : 1;

  OPFORGE_DEVICE Run load(const Share& share, int run) const {
    Run elements = {};
    if (input_.tensor.data == nullptr || share.count(run) <= 0) return elements;
    const T* source = share.in(input_, row_, run);
    if (input_.by_vector && share.count(run) >= kRunLength) return *reinterpret_cast<const Run*>(source);
#pragma unroll
    for (int i = 0; In::kByColumn && i < kRunLength; ++i, source += input_.tensor.channel_stride) {
      elements.fill(i, i < share.count(run) ? *source : T{});
    }
    return elements;
  }

  const Operand& input_;
  const T* row_;
  Run held_[kSlots] = {};
};

template <typename T, int kCount>
OPFORGE_DEVICE auto element_of(const Packed<T, kCount>& run, int index) {
  return widen(run[index % kCount]);
}

template <typename Value, typename Term, typename... Runs>
OPFORGE_DEVICE void evaluate_run(Value (&values)[kRunLength], const Term& term, const Runs&... runs) {
#pragma unroll
  for (int i = 0; i < kRunLength; ++i) values[i] = term(element_of(runs, i)...);
}

// Every thread of the block calls this, and each gets its own row's total.
template <typename How, typename T>
OPFORGE_DEVICE T combine_threads(T total, const Divisor& row_threads) {
  __shared__ T of_warps[kMostThreads / kWarpSize];
  const int threads = row_threads.value();
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    if (distance < threads) total = How::combine(total, __shfl_xor_sync(~0U, total, distance));
  }
  if (threads <= kWarpSize) return total;
  __syncthreads();  // the pass before may still be reading
  if (lane_index() == 0) of_warps[threadIdx.x / kWarpSize] = total;
  __syncthreads();
  const T* own = of_warps + row_threads.divide(threadIdx.x).quotient * (threads / kWarpSize);
  total = own[0];
#pragma unroll 4
  for (int warp = 1; warp < threads / kWarpSize; ++warp) total = How::combine(total, own[warp]);
  return total;
}

template <typename Epilogue, bool kHolds, typename Inputs = typename Epilogue::Inputs,
          typename Positions = typename Inputs::Positions>
class SharedRow;

template <typename Epilogue, bool kHolds, typename... In, int... kPosition>
class SharedRow<Epilogue, kHolds, InputList<In...>, Indices<kPosition...>> : Reader<kPosition, In, kRuns<Epilogue>>... {
 public:
  OPFORGE_DEVICE SharedRow(const Arguments<Epilogue>& arguments, const Odometer::Digits& row, int thread)
      : Reader<kPosition, In, kCount>(arguments.inputs[kPosition], row)...,
        arguments_(arguments),
        row_(row),
        thread_(thread) {
    if constexpr (kHolds) (Reader<kPosition, In, kCount>::fetch(share_from(0)), ...);
  }

  OPFORGE_DEVICE int64_t length() const { return arguments_.length; }

  template <typename How, typename Term>
  OPFORGE_DEVICE auto reduce(How, const Term& term) {
    auto total = How::start();
    for_each_share([&](const Share& share) {
      auto part = How::start();
#pragma unroll
      for (int run = 0; run < kCount; ++run) {
        decltype(part) values[kRunLength];
        evaluate_run(values, term, Reader<kPosition, In, kCount>::at(share, run)...);
        if (share.count(run) < kRunLength) {
#pragma unroll
          for (int i = 0; i < kRunLength; ++i) values[i] = i < share.count(run) ? values[i] : How::start();
        }
#pragma unroll
        for (int i = 0; i < kRunLength; ++i) part = How::combine(part, values[i]);
      }
      total = kHolds ? part : How::combine(total, part);
    });
    return combine_threads<How>(total, arguments_.row_threads);
  }

  template <int kResult, typename Term>
  OPFORGE_DEVICE void store(const Term& term) {
    using Result = typename ItemAt<kResult, typename Epilogue::Results>::Type;
    using T = typename Result::Element;
    using Value = decltype(term(widen(typename In::Element{})...));
    const Operand& result = arguments_.results[kResult];
    T* row = static_cast<T*>(result.tensor.data) + row_.offset(result.tensor.strides);
    if constexpr (Result::kByColumn) {
      for_each_share([&](const Share& share) {
#pragma unroll
        for (int run = 0; run < kCount; ++run) {
          Value values[kRunLength];
          evaluate_run(values, term, Reader<kPosition, In, kCount>::at(share, run)...);
          store_run(result, share.in(result, row, run), share.count(run), round_all_to<T>(values));
        }
      });
    } else if (row_.inside && thread_ == 0) {
      *row = round_to<T>(term(Reader<kPosition, In, kCount>::of_row()...));
    }
  }

 private:
  static constexpr int kCount = kRuns<Epilogue>;

  OPFORGE_DEVICE int step() const { return arguments_.row_threads.value() * kRunLength; }

  OPFORGE_DEVICE Share share_from(int64_t start) const {
    const int stretch = row_.inside ? static_cast<int>(smaller<int64_t>(length() - start, kCount * step())) : 0;
    return {start + thread_ * kRunLength, step(), stretch - thread_ * kRunLength};
  }

  template <typename Visit>
  OPFORGE_DEVICE void for_each_share(const Visit& visit) {
    if constexpr (kHolds) {
      visit(share_from(0));
    } else {
#pragma unroll 1
      for (int64_t start = 0; start < length(); start += kCount * step()) {
        (Reader<kPosition, In, kCount>::fetch(share_from(start)), ...);
        visit(share_from(start));
      }
    }
  }

  template <typename T>
  static OPFORGE_DEVICE void store_run(const Operand& result, T* out, int count, const Packed<T, kRunLength>& run) {
    if (result.by_vector && count >= kRunLength) {
      *reinterpret_cast<Packed<T, kRunLength>*>(out) = run;
      return;
    }
#pragma unroll
    for (int i = 0; i < kRunLength; ++i, out += result.tensor.channel_stride) {
      if (i < count) *out = run[i];
    }
  }

  const Arguments<Epilogue>& arguments_;
  Odometer::Digits row_;
  int thread_;
};

template <typename Epilogue, bool kHolds>
OPFORGE_DEVICE void run(const Passes<Epilogue, kHolds>& arguments) {
  const Divisor::Result place = arguments.row_threads.divide(threadIdx.x);
  const Odometer::Digits digits = arguments.rows[blockIdx.x * arguments.block_rows + place.quotient];
  await_previous_kernel();
  SharedRow<Epilogue, kHolds> row(arguments, digits, place.remainder);
  arguments.epilogue(row);
}

}  // namespace rows
}  // namespace opforge
