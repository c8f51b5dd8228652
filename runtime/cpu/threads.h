// Shares a loop among threads. They are our own, because OpenMP would need a flag that a plain build lacks.
#pragma once

#include "../core/base.h"

#include <atomic>
#include <functional>
#include <system_error>
#include <thread>
#include <vector>

namespace opforge OPFORGE_HIDDEN {

// `body` must not throw. `operations` is the whole loop's, and keeps small loops on one thread.
inline void parallel_for(int64_t count, double operations, int max_threads, const std::function<void(int64_t)>& body) {
  constexpr double kOperationsPerThread = 1 << 20;
  const double wanted =
      smaller(operations / kOperationsPerThread, static_cast<double>(smaller<int64_t>(count, max_threads)));
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) body(index);
  };

  std::vector<std::thread> helpers;
  for (int started = 2; started <= wanted; ++started) {
    try {
      helpers.emplace_back(work);
    } catch (const std::system_error&) {
      break;  // the threads that did start finish the loop
    }
  }
  work();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace opforge
