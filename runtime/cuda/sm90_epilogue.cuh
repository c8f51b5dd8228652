// The fast end of a product on Hopper: the epilogue runs on the sums where they are, in registers. Its loop over runs
// of columns is rolled, to keep it short, except for some that read no inputs.
#pragma once

#include "sm90_inputs.cuh"
#include "sm90_store.cuh"
#include "sm90_wgmma.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// As a flipped tile reads them. It is chosen only where every full-sized input is absent.
template <typename Inputs>
struct FlippedInputs;
template <typename... In>
struct FlippedInputs<InputList<In...>> {
  using Type = InputList<Input<typename In::Element, In::kByColumn && !In::kByRow, In::kByRow && !In::kByColumn>...>;
};

template <typename Tile, typename Epilogue, bool kIsFlipped, int kResult = 0,
          typename Inputs =
              Either<kIsFlipped, typename FlippedInputs<typename Epilogue::Inputs>::Type, typename Epilogue::Inputs>,
          typename Positions = typename Inputs::Positions>
class StripFinisher;

template <typename Tile, typename Epilogue, bool kIsFlipped, int kResult, typename... In, int... kPosition>
class StripFinisher<Tile, Epilogue, kIsFlipped, kResult, InputList<In...>, Indices<kPosition...>> {
 public:
  using Product = typename Epilogue::Product;
  using Accumulator = typename Product::Accumulator;

  // Asks for the first inputs.
  OPFORGE_DEVICE StripFinisher(const Arguments<Epilogue>& arguments, const Strip& strip)
      : arguments_(arguments), strip_(strip), readers_{{{input(kPosition), strip}}...} {}

  OPFORGE_DEVICE void finish(const Accumulator* all_sums, Staging& staging) {
    Writer writer(arguments_, strip_, staging);
    const bool has_inputs = (false || ... || (input(kPosition).data != nullptr));
    if (!has_inputs && can_unroll(writer)) {
      if constexpr (kUnrolls) finish_unrolled(all_sums, writer);
    } else {
      finish_rolled(all_sums, writer, has_inputs);
    }
    if constexpr (kIsFlipped) writer.close();
    if constexpr (kResult + 1 < kResultCount<Epilogue>)
      StripFinisher<Tile, Epilogue, kIsFlipped, kResult + 1>(arguments_, strip_).finish(all_sums, staging);
  }

 private:
  using Result = ResultAt<Epilogue, kResult>;
  using Pair = Packed<Result, 2>;
  static constexpr int kColumns = Tile::kColumns / Product::kCount;

  // A run lies within a box of the result. Its inputs, and the next one's, must fit in the registers that the sums and
  // the arithmetic leave.
  static constexpr int kRoom = 4 * (RegisterShares<Tile, Product::kGathers>::kOfConsumer - Tile::kColumns / 2 - 32);
  template <int kPairs>
  static constexpr bool kFits =
      (0 + ... + (sizeof(Fragment<In, kPairs>) + sizeof(ReaderOf<In, Result, kPairs, kColumns>))) <= kRoom;
  static constexpr int kBoxPairs = Tile::store_box_columns(Product::kCount, sizeof(Result)) / kPairColumns;
  static constexpr int kPairs = smaller(kFits<8> ? 8 : kFits<4> ? 4 : 2, kBoxPairs);
  static constexpr int kRunColumns = kPairs * kPairColumns;

  // Without inputs, choosing a run's registers takes longer than computing it. That tells where runs are many, as for
  // results of four bytes, or slow, as for flipped tiles. Only grouped products have enough of those.
  static constexpr bool kUnrolls =
      sizeof(Result) == 4 || (kIsFlipped && Product::kRagged == Ragged::kRows && sizeof...(In) == 0);

  using Writer = Either<
      kStoresTransposed<Product, Result>, TransposingWriter<Tile, Epilogue, kResult, kPairs>,
      Either<kIsFlipped, FlippedWriter<Tile, Epilogue, kResult, kPairs>, StripWriter<Tile, Epilogue, kResult, kPairs>>>;
  using Sums = Accumulator[Product::kCount][4 * kPairs];

  template <typename Input, int kAt>
  struct Held {
    ReaderOf<Input, Result, kPairs, kColumns> reader;
  };
  struct Readers : Held<In, kPosition>... {};

  static OPFORGE_DEVICE bool can_unroll([[maybe_unused]] const Writer& writer) {
    if constexpr (kUnrolls) {
      return writer.has_only_boxes();
    } else {
      return false;
    }
  }

  OPFORGE_DEVICE const Matrix& input(int position) const { return arguments_.task.output.inputs[position]; }

  template <typename Input, int kAt>
  OPFORGE_DEVICE auto& reader() {
    return static_cast<Held<Input, kAt>&>(readers_).reader;
  }

  OPFORGE_DEVICE void finish_rolled(const Accumulator* all_sums, Writer& writer, bool has_inputs) {
    Sums sums;
    copy_run(sums, all_sums, 0);
#pragma unroll 1
    for (int offset = 0;;) {
      const auto buffer = writer.open(offset);
      Pair results[2 * kPairs];
      if (has_inputs) {
        if constexpr ((false || ... || kIsReadByLines<In, Result>)) writer.await_buffer();
        compute(results, sums, reader<In, kPosition>().take(input(kPosition), strip_, offset, buffer)...);
      } else {
        compute(results, sums, Fragment<In, kPairs>{}...);
      }
      writer.write(results, offset);
      offset += kRunColumns;
      if (offset >= strip_.columns) break;
      select_run<kRunColumns>(sums, all_sums, offset);
    }
  }

  OPFORGE_DEVICE void finish_unrolled(const Accumulator* all_sums, Writer& writer) const {
#pragma unroll
    for (int offset = 0; offset < kColumns; offset += kRunColumns) {
      Sums sums;
      copy_run(sums, all_sums, offset);
      writer.open(offset);
      Pair results[2 * kPairs];
      compute(results, sums, Fragment<In, kPairs>{}...);
      writer.template write</*kHasOnlyBoxes=*/true>(results, offset);
      if (offset + kRunColumns >= strip_.columns) break;
    }
  }

  // A second product's sums are the upper half.
  static OPFORGE_DEVICE void copy_run(Sums& sums, const Accumulator* all_sums, int offset) {
#pragma unroll
    for (int i = 0; i < Product::kCount * 4 * kPairs; ++i)
      sums[i / (4 * kPairs)][i % (4 * kPairs)] =
          all_sums[(offset + i / (4 * kPairs) * kColumns) / 2 + i % (4 * kPairs)];
  }

  // Registers cannot be indexed.
  template <int kOffset>
  static OPFORGE_DEVICE void select_run(Sums& sums, const Accumulator* all_sums, int offset) {
    if constexpr (kOffset < kColumns) {
      if (kOffset + kRunColumns < kColumns && offset != kOffset)
        return select_run<kOffset + kRunColumns>(sums, all_sums, offset);
      copy_run(sums, all_sums, kOffset);
#pragma unroll
      for (auto& each : sums) pin<4 * kPairs>(each);  // or the cases would be merged into one run-time index
    }
  }

  OPFORGE_DEVICE void compute(Pair* results, const Sums& sums, const Fragment<In, kPairs>&... inputs) const {
    const GemmOutput<Epilogue>& output = arguments_.task.output;
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) {
      decltype(output.template compute<kResult>({}, inputs.at(0, 0, 0)...)) values[2];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        values[j] = output.template compute<kResult>({sums[0][2 * i + j], sums[Product::kCount - 1][2 * i + j]},
                                                     inputs.at(i / 2, i % 2, j)...);
      }
      results[i] = round_all_to<Result>(values);
    }
  }

  const Arguments<Epilogue>& arguments_;
  Strip strip_;
  Readers readers_;
};

}  // namespace sm90
}  // namespace opforge
