// What a GPU launch needs from its caller, and the entry point that each op's .cu file instantiates.
#pragma once

#include "conv_problem.h"
#include "tuning.h"

#include <cstddef>
#include <vector>

namespace opforge OPFORGE_HIDDEN {

class Recording;

class GpuContext {
 public:
  GpuContext(int device, void* stream, const Tuning& tuning, Recording* recording = nullptr)
      : device_(device), stream_(stream), tuning_(tuning), recording_(recording) {}
  GpuContext(const GpuContext&) = delete;
  GpuContext& operator=(const GpuContext&) = delete;
  virtual ~GpuContext() = default;

  int device() const { return device_; }
  void* stream() const { return stream_; }
  const Tuning& tuning() const { return tuning_; }
  Recording* recording() const { return recording_; }  // null unless the call's launches are to be kept

  // At least 256-byte aligned, and valid for work put on the stream before the next request.
  virtual void* workspace(size_t bytes) = 0;
  virtual void warn(const char* message) = 0;

 private:
  int device_;
  void* stream_;
  const Tuning& tuning_;
  Recording* recording_;
};

template <typename Epilogue, typename Problem>
void run_on_gpu(const Epilogue& epilogue, const Problem& problem, GpuContext& context);

}  // namespace opforge
