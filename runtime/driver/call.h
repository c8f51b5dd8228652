// One call of an exported op: the same checks and the same plan as under PyTorch, launched through the driver API.
#pragma once

#include "../launch/convolution.h"
#include "../launch/elementwise.h"
#include "../launch/product_list.h"
#include "../launch/rows.h"
#include "../launch/start.h"
#include "module.h"
#include "tensor.h"

#include <cstdio>
#include <functional>

namespace opforge OPFORGE_HIDDEN {
namespace driver {

// Gives 256-byte aligned GPU memory. It is let go while work that uses it is still on the stream.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes, CUstream stream)>;

inline std::shared_ptr<void> allocate_on_stream(size_t bytes, CUstream stream) {
  CUdeviceptr address = 0;
  check(cuMemAllocAsync(&address, bytes, stream), "allocate memory");
  return {bit_cast<void*>(address), [stream](void* memory) { cuMemFreeAsync(bit_cast<CUdeviceptr>(memory), stream); }};
}

// The allocator supplies results and workspace.
struct Stream {
  CUstream handle = nullptr;
  Allocator allocate = allocate_on_stream;
};

// An exported header gives each of its kernels a name.
template <typename Kernel>
inline constexpr const char* kEntry = nullptr;

class DriverContext final : public GpuContext {
 public:
  DriverContext(const Stream& stream, const Tuning& tuning) : GpuContext(0, stream.handle, tuning), stream_(stream) {}

  std::shared_ptr<void> allocate(size_t bytes) const {
    std::shared_ptr<void> memory = stream_.allocate(bytes, stream_.handle);
    if (memory == nullptr || bit_cast<uintptr_t>(memory.get()) % 256 != 0) {
      fail({"the allocator must give ", std::to_string(bytes), " bytes, at a multiple of 256"});
    }
    return memory;
  }

  void* workspace(size_t bytes) override { return (workspace_ = allocate(bytes)).get(); }
  void warn(const char* message) override { std::fprintf(stderr, "opforge: %s\n", message); }

 private:
  const Stream& stream_;
  std::shared_ptr<void> workspace_;
};

class DriverLauncher {
 public:
  DriverLauncher(const LoadedModule& module, GpuContext& context) : module_(module), context_(context) {}

  const Device& device() const { return module_.device(); }
  GpuContext& context() const { return context_; }

  template <typename Kernel>
  void launch(const Grid& grid, const Kernel& arguments) const {
    static_assert(kEntry<Kernel> != nullptr, "the export's list of entries is out of date; export again");
    CUfunction function = module_.function(kEntry<Kernel>, Kernel::Bounds::kSharedBytes);
    check(KernelStart::of<Kernel>(grid).run(cuLaunchKernelEx, function, &arguments, device(), context_.stream()),
          "launch a kernel");
  }

 private:
  const LoadedModule& module_;
  GpuContext& context_;
};

class DriverBackend {
 public:
  using Tensor = driver::Tensor;

  DriverBackend(int /*device*/, const Tuning& tuning, const LoadedModule& module, const Stream& stream)
      : tuning_(tuning), module_(module), stream_(stream) {
    if (current_context() != module.context()) fail({"the context in which the kernels were loaded must be current"});
  }

  static Argument describe(const Tensor& tensor) { return to_argument(tensor); }
  static void* address_of(const Tensor& out) { return bit_cast<void*>(out.data()); }
  static void* claim(std::string_view /*name*/, const Tensor& out) { return address_of(out); }

  Tensor allocate(const Extents& sizes, const Extents& strides, DType code) const {
    const auto dtype = static_cast<ScalarType>(code.code);
    size_t bytes = bytes_of(dtype);
    for (const int64_t size : sizes) {
      if (__builtin_mul_overflow(bytes, size, &bytes)) bytes = SIZE_MAX;  // which no allocator gives
    }
    const std::shared_ptr<void> memory = bytes == 0 ? nullptr : DriverContext(stream_, tuning_).allocate(bytes);
    return {bit_cast<CUdeviceptr>(memory.get()), dtype, to_vector(sizes), to_vector(strides), memory};
  }

  template <typename Epilogue, typename Problem>
  void solve(const Epilogue& epilogue, const Problem& problem) const {
    DriverContext context(stream_, tuning_);
    launch(DriverLauncher(module_, context), epilogue, problem);
  }

  // It keeps no launches: a module may be unloaded.
  template <typename MakeKey, typename Work>
  void replay_or(const CallValues& values, const MakeKey& /*make_key*/, const Work& work) const {
    work(*this, values);
  }

 private:
  const Tuning& tuning_;
  const LoadedModule& module_;
  const Stream& stream_;
};

using Call = CallOn<DriverBackend>;
using CallList = CallListOn<DriverBackend>;

}  // namespace driver
}  // namespace opforge
