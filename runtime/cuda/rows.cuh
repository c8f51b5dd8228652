// The kernel for reductions and several results. A group of threads shares a row, each holding a few runs of it in
// registers, and the epilogue makes its passes over those. Totals are combined in a fixed order.
#pragma once

#include "../core/panels.h"
#include "../core/problem.h"
#include "../kernels/rows.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace rows {

// A thread's runs within one stretch of its row. Neighbouring threads take neighbouring runs.
template <bool kIsPlain>
struct Share {
  Either<kIsPlain, int, int64_t> first;
  int step;
  int left;  // of the row, from `first` on, as far as the stretch goes

  OPFORGE_DEVICE int count(int run) const { return left - run * step; }
  OPFORGE_DEVICE bool is_vector(const Operand& operand, int run) const {
    return kIsPlain || (operand.by_vector && count(run) >= kRunLength);
  }

  template <typename T>
  OPFORGE_DEVICE T* in(const Operand& operand, T* row, int run) const {
    if constexpr (kIsPlain) {
      return row + first + run * step;
    } else {
      return row + (first + run * step) * operand.tensor.channel_stride;
    }
  }
};

// An input that every row shares is not held: it stays in the cache, and is read where it is used.
template <int kPosition, typename In, int kCount>
class Reader {
 public:
  using T = typename In::Element;
  static constexpr int kLength = In::kByColumn ? kRunLength : 1;
  using Run = Packed<T, kLength>;

  OPFORGE_DEVICE Reader(const Operand& input, const Odometer::Digits& row)
      : input_(input),
        row_(static_cast<const T*>(input.tensor.data) + (In::kByRow ? row.offset(input.tensor.strides) : 0)) {
    if (!In::kByColumn && row.inside && input.tensor.data != nullptr) held_[0] = *reinterpret_cast<const Run*>(row_);
  }

  template <typename Part>
  OPFORGE_DEVICE void fetch(const Part& share) {
#pragma unroll
    for (int run = 0; kIsHeld && run < kCount; ++run) held_[run] = load(share, run);
  }

  template <typename Part>
  OPFORGE_DEVICE Run at(const Part& share, int run) const {
    return !In::kByColumn ? held_[0] : kIsHeld ? held_[run % kSlots] : load(share, run);
  }

  // What a result of the whole row sees, which depends on no column.
  OPFORGE_DEVICE auto of_row() const { return widen(In::kByColumn ? T{} : held_[0][0]); }

 private:
  static constexpr bool kIsHeld = kIsPerElement<In>;
  static constexpr int kSlots = kIsHeld ? kCount : 1;

  template <typename Part>
  OPFORGE_DEVICE Run load(const Part& share, int run) const {
    if (input_.tensor.data == nullptr || share.count(run) <= 0) return {};
    const T* source = share.in(input_, row_, run);
    if (share.is_vector(input_, run)) return *reinterpret_cast<const Run*>(source);
    return read_strided<kLength>(source, input_.tensor.channel_stride, share.count(run));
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

template <typename How, typename T>
OPFORGE_DEVICE T combine_lanes(T total, int lanes) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    if (distance < lanes) total = How::combine(total, __shfl_xor_sync(~0U, total, distance));
  }
  return total;
}

// Every thread of the block calls this, and each gets its own row's total. Passes take two buffers in turn, because
// a warp may still be reading the one before.
template <typename How, typename T>
OPFORGE_DEVICE T combine_threads(T total, int threads, int thread, int pass) {
  constexpr int kMostWarps = kMostThreads / kWarpSize;
  __shared__ T of_warps[2][kMostWarps];
  if (threads <= kWarpSize) return combine_lanes<How>(total, threads);
  total = combine_lanes<How>(total, kWarpSize);
  if (lane_index() == 0) of_warps[pass % 2][threadIdx.x / kWarpSize] = total;
  __syncthreads();
  const unsigned warp = threadIdx.x % kMostWarps;
  const T* own = of_warps[pass % 2] + (threadIdx.x - thread) / kWarpSize;
  return combine_lanes<How>(warp * kWarpSize < threads ? own[warp] : How::start(), kMostWarps);
}

template <typename Epilogue, bool kIsPlain, typename Inputs = typename Epilogue::Inputs,
          typename Positions = typename Inputs::Positions>
class SharedRow;

template <typename Epilogue, bool kIsPlain, typename... In, int... kPosition>
class SharedRow<Epilogue, kIsPlain, InputList<In...>, Indices<kPosition...>>
    : Reader<kPosition, In, kRuns<Epilogue>>... {
 public:
  OPFORGE_DEVICE SharedRow(const Arguments<Epilogue>& arguments, const Odometer::Digits& row, int thread)
      : Reader<kPosition, In, kCount>(arguments.inputs[kPosition], row)...,
        arguments_(arguments),
        row_(row),
        thread_(thread) {
    if (fits()) (Reader<kPosition, In, kCount>::fetch(share_from(0)), ...);
  }

  OPFORGE_DEVICE int64_t length() const { return arguments_.length; }

  template <typename How, typename Term>
  OPFORGE_DEVICE auto reduce(How, const Term& term) {
    auto total = How::start();
    for_each_share([&](const Share<kIsPlain>& share) {
      auto part = How::start();
#pragma unroll
      for (int run = 0; run < kCount; ++run) {
        decltype(part) values[kRunLength];
        evaluate_run(values, term, Reader<kPosition, In, kCount>::at(share, run)...);
        if (!kIsPlain && share.count(run) < kRunLength) {
#pragma unroll
          for (int i = 0; i < kRunLength; ++i) values[i] = i < share.count(run) ? values[i] : How::start();
        }
#pragma unroll
        for (int i = 1; i < kRunLength; ++i) values[0] = How::combine(values[0], values[i]);
        if (share.count(run) > 0) part = How::combine(part, values[0]);
      }
      total = kIsPlain ? part : How::combine(total, part);
    });
    return combine_threads<How>(total, arguments_.row_threads.value(), thread_, passes_++);
  }

  template <int kResult, typename Term>
  OPFORGE_DEVICE void store(const Term& term) {
    using Result = typename ItemAt<kResult, typename Epilogue::Results>::Type;
    using T = typename Result::Element;
    using Value = decltype(term(widen(typename In::Element{})...));
    const Operand& result = arguments_.results[kResult];
    T* row = static_cast<T*>(result.tensor.data) + row_.offset(result.tensor.strides);
    if constexpr (Result::kByColumn) {
      for_each_share([&](const Share<kIsPlain>& share) {
#pragma unroll
        for (int run = 0; run < kCount; ++run) {
          Value values[kRunLength];
          evaluate_run(values, term, Reader<kPosition, In, kCount>::at(share, run)...);
          store_run(result, share, run, row, round_all_to<T>(values));
        }
      });
    } else if (row_.inside && thread_ == 0) {
      *row = round_to<T>(term(Reader<kPosition, In, kCount>::of_row()...));
    }
  }

 private:
  static constexpr int kCount = kRuns<Epilogue>;

  OPFORGE_DEVICE bool fits() const { return kIsPlain || length() <= kCount * step(); }
  OPFORGE_DEVICE int step() const { return arguments_.row_threads.value() * kRunLength; }

  OPFORGE_DEVICE Share<kIsPlain> share_from(int64_t start) const {
    const int stretch = row_.inside ? static_cast<int>(smaller<int64_t>(length() - start, kCount * step())) : 0;
    return {static_cast<decltype(Share<kIsPlain>::first)>(start + thread_ * kRunLength), step(),
            stretch - thread_ * kRunLength};
  }

  template <typename Visit>
  OPFORGE_DEVICE void for_each_share(const Visit& visit) {
    if constexpr (kIsPlain) {
      visit(share_from(0));
    } else {
#pragma unroll 1
      for (int64_t start = 0; start < length(); start += kCount * step()) {
        if (!fits()) (Reader<kPosition, In, kCount>::fetch(share_from(start)), ...);
        visit(share_from(start));
      }
    }
  }

  template <typename T>
  static OPFORGE_DEVICE void store_run(const Operand& result, const Share<kIsPlain>& share, int run, T* row,
                                       const Packed<T, kRunLength>& elements) {
    T* out = share.in(result, row, run);
    if (share.is_vector(result, run)) {
      if (share.count(run) > 0) *reinterpret_cast<Packed<T, kRunLength>*>(out) = elements;
      return;
    }
    write_strided(out, result.tensor.channel_stride, share.count(run), elements);
  }

  const Arguments<Epilogue>& arguments_;
  Odometer::Digits row_;
  int thread_;
  int passes_ = 0;
};

template <typename In>
OPFORGE_DEVICE void prefetch_line(const Laid& input, int row, int length, int line) {
  using T = typename In::Element;
  if (kIsPerElement<In> && input.data != nullptr && line * kInLine<T> < length)
    prefetch_to_l2(static_cast<const T*>(input.data) + row * input.strides[3] + line * kInLine<T>);
}

// A thread holds no more than a line of each input, so a row has threads enough for one line each.
template <typename Epilogue, typename... In, int... kPosition>
OPFORGE_DEVICE void prefetch_later_row(InputList<In...>, Indices<kPosition...>, const Arguments<Epilogue>& arguments,
                                       int own_row, [[maybe_unused]] int thread) {
  const int row = own_row + arguments.rows_ahead;
  if (row == own_row || row >= arguments.rows.limit(3)) return;
  (prefetch_line<In>(arguments.inputs[kPosition].tensor, row, static_cast<int>(arguments.length), thread), ...);
}

template <typename Epilogue, bool kIsPlain>
OPFORGE_DEVICE void run(const Passes<Epilogue, kIsPlain>& arguments) {
  const Divisor::Result place = arguments.row_threads.divide(threadIdx.x);
  const int number = blockIdx.x * arguments.block_rows + place.quotient;
  const Odometer::Digits digits =
      kIsPlain ? Odometer::Digits{{0, 0, 0, number}, number < arguments.rows.limit(3)} : arguments.rows[number];
  await_previous_kernel();
  SharedRow<Epilogue, kIsPlain> row(arguments, digits, place.remainder);
  using Inputs = typename Epilogue::Inputs;
  if constexpr (kIsPlain)
    prefetch_later_row(Inputs{}, typename Inputs::Positions{}, arguments, number, place.remainder);
  arguments.epilogue(row);
}

}  // namespace rows
}  // namespace opforge
