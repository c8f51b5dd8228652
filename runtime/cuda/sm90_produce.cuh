// The Hopper kernel's producers. Each of the four warps has one thing to fetch, so that none holds up another.
#pragma once

#include "sm90_loaders.cuh"
#include "sm90_ring.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// The warps before it load a B each. The one after it prefetches inputs, or has a gathered A's second panel.
constexpr int kWarpOfA = 2;

template <typename Epilogue, typename... In, int... kPosition>
OPFORGE_DEVICE bool prefetches_inputs(InputList<In...>, Indices<kPosition...>, const Arguments<Epilogue>& arguments) {
  using Product = typename Epilogue::Product;
  return !Product::kGathers && !Product::kIsListed && arguments.finishes_by_rows &&
         (false || ... || (kIsPerElement<In> && arguments.task.output.inputs[kPosition].data != nullptr));
}

template <typename Epilogue>
OPFORGE_DEVICE bool prefetches_inputs(const Arguments<Epilogue>& arguments) {
  return prefetches_inputs(typename Epilogue::Inputs{}, typename Epilogue::Inputs::Positions{}, arguments);
}

// The arrivals that fill a stage.
template <typename Epilogue>
OPFORGE_DEVICE int count_producers(const Arguments<Epilogue>& arguments) {
  using Product = typename Epilogue::Product;
  const int of_a = Product::kGathers ? arguments.tile.rows / kPanelLines * kWarpSize : 1;
  return Product::kCount + of_a + (prefetches_inputs(arguments) ? 1 : 0);
}

template <typename Epilogue, typename Loader>
OPFORGE_DEVICE void load_steps(const Arguments<Epilogue>& arguments, Loader loader, Ring& ring, int steps,
                               int first_byte, int bytes) {
  await_operands(arguments);
#pragma unroll 1
  for (; steps > 0; --steps, ring.advance()) {
    wait_for_phase(ring.empty(), ring.lap ^ 1);
    if (is_elected()) arrive_expecting(ring.full(), bytes);
    loader.load_step(ring.line(0) + first_byte, ring.full());
  }
}

// Each layout has a loop of its own, shared or not, as a narrow tile's step is no longer than one turn of it.
template <template <bool, bool> typename Loader, bool kMayTranspose, bool kTransposed = false, bool kShared = false,
          typename Epilogue, typename... Further>
OPFORGE_DEVICE void load_matrix(const Arguments<Epilogue>& arguments, const Operand& operand, const Work& work,
                                Ring& ring, int first_byte, const Further&... further) {
  using Product = typename Epilogue::Product;
  if constexpr (kMayTranspose) {
    if (operand.transposed)
      return load_matrix<Loader, false, true>(arguments, operand, work, ring, first_byte, further...);
  }
  if constexpr (!kShared && !Product::kIsListed) {
    if (operand.is_shared)
      return load_matrix<Loader, false, kTransposed, true>(arguments, operand, work, ring, first_byte, further...);
  }
  load_steps(arguments, Loader<kTransposed, kShared>(operand, work, kInLine<typename Product::A>, further...), ring,
             work.steps, first_byte, operand.bytes);
}

template <typename Tile, bool kIsFlat, typename Epilogue>
OPFORGE_DEVICE void load_image(const Arguments<Epilogue>& arguments, const Work& work, Ring& ring) {
  const PatchLoader<typename Epilogue::Product, Tile::kGroups, kIsFlat> loader(arguments.a, work);
  load_steps(arguments, loader, ring, work.steps, 0, arguments.a.bytes);
}

template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void produce_a(TileWalk<Epilogue>& walk, Ring ring) {
  using Product = typename Epilogue::Product;
  for_each_tile(walk, [&](const Arguments<Epilogue>& arguments, const Work& work) {
    if constexpr (Product::kReadsPatches) {
      if (arguments.a.is_flat) return load_image<Tile, true>(arguments, work, ring);
      load_image<Tile, false>(arguments, work, ring);
    } else {
      load_matrix<MatrixLoader, kMayTransposeA<Product>>(arguments, arguments.a, work, ring, 0, work.row);
    }
  });
}

// Stands in for a B that is in its stages already.
struct NoLoader {
  OPFORGE_DEVICE void load_step(uint32_t /*destination*/, uint32_t /*barrier*/) {}
};

template <typename Epilogue>
OPFORGE_DEVICE void produce_b(TileWalk<Epilogue>& walk, Ring ring, int number) {
  using Product = typename Epilogue::Product;
  bool has_b = false;
  for_each_tile(walk, [&](const Arguments<Epilogue>& arguments, const Work& work) {
    const Operand& b = Product::kCount == 1 ? arguments.b_for(work) : arguments.b[number];
    const int first_byte = arguments.tile.rows * kLineBytes + number * b.bytes;
    has_b = has_b || (kMayKeepB<Product> && arguments.keeps_b && ring.lap == 1);
    if (has_b) {
      load_steps(arguments, NoLoader(), ring, work.steps, first_byte, 0);
    } else if constexpr (Product::kReadsPatches && !Product::kSumsPositions) {
      load_matrix<FilterLoader, kReadsTransposed<Product>>(arguments, b, work, ring, first_byte, arguments.a);
    } else {
      load_matrix<MatrixLoader, kReadsTransposed<Product>>(arguments, b, work, ring, first_byte, work.column);
    }
    if (number == 0) walk.claim_next();
  });
}

template <typename Epilogue>
OPFORGE_DEVICE void gather(TileWalk<Epilogue>& walk, Ring ring, int panel) {
  for_each_tile(walk, [&](const Arguments<Epilogue>& arguments, const Work& work) {
    await_operands(arguments);
    const GemmTask<Epilogue>& task = arguments.task;
    const RowCopier<typename Epilogue::Product::A> rows(arguments.a.matrix, work.batch, work.row + panel * kPanelLines,
                                                        task.end_row(work));
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step, ring.advance()) {
      wait_for_phase(ring.empty(), ring.lap ^ 1);
      rows.copy_step(ring.line(panel * kPanelLines), step, static_cast<int>(task.shape.k));
      arrive_after_copies(ring.full());
    }
  });
  sm80::commit_copies();
  sm80::wait_for_copies<0>();
}

constexpr int kRowsPrefetched = 8;  // at a time, by four lanes each

template <typename In>
OPFORGE_DEVICE void prefetch_rows(const Matrix& input, const Work& work, int row, int columns) {
  using T = typename In::Element;
  const int end = kIsPerElement<In> && input.data != nullptr ? columns : 0;
#pragma unroll 1
  for (int column = lane_index() % 4 * kInLine<T>; column < end; column += 4 * kInLine<T>)
    prefetch_to_l2(input.at<const T>(work.batch, row, work.column + column));
}

// Brings a tile's full-sized inputs to L2 over its last steps: late enough that they stay, and never in a burst.
template <typename Tile, typename Epilogue, typename... In, int... kPosition>
OPFORGE_DEVICE void prefetch_inputs(InputList<In...>, Indices<kPosition...>, TileWalk<Epilogue>& walk, Ring ring) {
  for_each_tile(walk, [&](const Arguments<Epilogue>& arguments, const Work& work) {
    const GemmTask<Epilogue>& task = arguments.task;
    const int end_row = smaller(work.row + arguments.tile.rows, task.end_row(work));
    [[maybe_unused]] const int columns =
        smaller(arguments.tile.columns / Epilogue::Product::kCount, task.shape.n - work.column);
    int row = work.row + lane_index() / 4;
#pragma unroll 1
    for (int left = work.steps - 1; left >= 0; --left, ring.advance()) {
      wait_for_phase(ring.empty(), ring.lap ^ 1);
      __syncwarp();
      if (is_elected()) arrive_expecting(ring.full(), 0);
#pragma unroll 1
      for (; row < end_row - smaller(left, Tile::kRows) * kRowsPrefetched; row += kRowsPrefetched)
        (prefetch_rows<In>(task.output.inputs[kPosition], work, row, columns), ...);
      __syncwarp();
    }
  });
}

template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void produce(TileWalk<Epilogue>& walk, const Ring& ring, int warp) {
  using Inputs = typename Epilogue::Inputs;
  const Arguments<Epilogue>& arguments = walk.arguments();
  if (warp < kWarpOfA) {
    if (warp < Epilogue::Product::kCount) produce_b(walk, ring, warp);
  } else if constexpr (Epilogue::Product::kGathers) {
    if ((warp - kWarpOfA) * kPanelLines < arguments.tile.rows) gather(walk, ring, warp - kWarpOfA);
  } else if (warp == kWarpOfA) {
    produce_a<Tile>(walk, ring);
  } else if (prefetches_inputs(arguments)) {
    prefetch_inputs<Tile>(Inputs{}, typename Inputs::Positions{}, walk, ring);
  }
}

}  // namespace sm90
}  // namespace opforge
