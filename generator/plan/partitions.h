// The ways in which an op's work comes apart into independent calls, for vmap and for sharding.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/fusion.h"

namespace opforge::gen {

// Cutting these parameters along these named axes cuts each result along its own.
struct Partition {
  std::map<size_t, int> axes;
  std::vector<int> result_axes;
};

std::vector<Partition> find_partitions(const Definition& definition, const Fusion& fusion);

// Cutting the operands along what is summed gives results that add up to the whole, if `absent` are left out.
struct SumPartition {
  std::map<size_t, int> axes;
  std::vector<size_t> absent;
};

std::optional<SumPartition> find_sum_partition(const Definition& definition, const Fusion& fusion);

}  // namespace opforge::gen
