// Finds the problem and the tile that a number stands for, in a launch of one problem or of a list.
#pragma once

#include "../kernels/task.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

template <typename Arguments>
struct Assignment {
  const Arguments& arguments;
  Work work;
};

template <typename Arguments>
OPFORGE_DEVICE const Arguments& first_problem(const Arguments& arguments) {
  return arguments;
}

template <typename Arguments>
OPFORGE_DEVICE const Arguments& first_problem(const ProblemList<Arguments>& list) {
  return list.items[0];
}

template <typename Arguments>
OPFORGE_DEVICE int count_assignments(const Arguments& arguments) {
  return arguments.task.schedule.count();
}

template <typename Arguments>
OPFORGE_DEVICE int count_assignments(const ProblemList<Arguments>& list) {
  return list.ends[list.count - 1];
}

// A grouped product's schedule lies in memory, which the kernel before this one writes.
template <typename Arguments>
OPFORGE_DEVICE Assignment<Arguments> assign(const Arguments& arguments, int index) {
  return {arguments, arguments.task.schedule[index]};
}

template <typename Arguments>
OPFORGE_DEVICE Assignment<Arguments> assign(const ProblemList<Arguments>& list, int index) {
  int item = 0;
  for (int end = list.count - 1; item < end;) {
    const int middle = (item + end) / 2;
    if (list.ends[middle] <= index) {
      item = middle + 1;
    } else {
      end = middle;
    }
  }
  return assign(list.items[item], item == 0 ? index : index - list.ends[item - 1]);
}

}  // namespace opforge
