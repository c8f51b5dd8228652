// Launches the kernels that CUDA's runtime has loaded. An op's .cu file includes this, and instantiates run_on_gpu.
#pragma once

#include "../core/replay.h"
#include "../launch/start.h"
#include "devices.cuh"
#include "kernels.cuh"

#include <atomic>
#include <iterator>

// `opforge.load` compiles an op's file once for each of its dtype combinations, side by side.
#ifdef OPFORGE_ONLY_VARIANT
#define OPFORGE_BUILDS_VARIANT(number) (OPFORGE_ONLY_VARIANT == (number))
#else
#define OPFORGE_BUILDS_VARIANT(number) 1
#endif

namespace opforge OPFORGE_HIDDEN {

template <typename Kernel>
const void* find_kernel(const Kernel& /*arguments*/) {
  return reinterpret_cast<const void*>(kernel<Kernel>);
}

// `opforge.load` compiles the main kernels in further files, with apart.cuh: they take twice as long as the rest.
#ifdef OPFORGE_INSTANCES_APART
template <typename Epilogue, int kNumber>
const void* find_instance();

template <int kNumber = 0, template <typename...> typename Kernel, typename Epilogue, typename... Tile>
const void* find_kernel(const Kernel<Epilogue, Tile...>& arguments) {
  if constexpr (kNumber == std::size(kInstances)) {
    return reinterpret_cast<const void*>(kernel<Kernel<Epilogue, Tile...>>);
  } else if constexpr (kSame<Kernel<Epilogue, Tile...>, KernelOfInstance<Epilogue, kNumber>>) {
    return find_instance<Epilogue, kNumber>();
  } else {
    return find_kernel<kNumber + 1>(arguments);
  }
}
#endif

// One kernel, on each device that has run it.
class LoadedKernel {
 public:
  LoadedKernel(const void* symbol, int shared_bytes) : symbol_(symbol), shared_bytes_(shared_bytes) {}

  void start(const KernelStart& launch, const void* arguments, const Selection& selection, void* stream) {
    Loaded& loaded = on_device_[selection.index];
    if (loaded.context.load(std::memory_order_acquire) != selection.context) load(loaded, selection.context);
    const Driver& driver = Driver::get();
    const CUresult status = launch.run(driver.launch, loaded.function, arguments, *selection.device, stream);
    if (status == CUDA_SUCCESS) return;
    const char* reason = nullptr;
    driver.explain(status, &reason);
    fail({"CUDA failed to launch a kernel: ", reason == nullptr ? "an unknown error" : reason});
  }

 private:
  struct Loaded {
    std::atomic<ContextId> context{kNoContext};
    std::atomic<CUfunction> function{nullptr};
  };

  [[gnu::cold]] void load(Loaded& loaded, ContextId context) const {
    if (shared_bytes_ > kPlainSharedBytes) {
      check_cuda(cudaFuncSetAttribute(symbol_, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes_),
                 "reserve shared memory");
    }
    CUfunction function = nullptr;
    check_cuda(cudaGetFuncBySymbol(&function, symbol_), "load a kernel");
    loaded.function = function;
    loaded.context = context;
  }

  const void* symbol_;
  int shared_bytes_;
  Loaded on_device_[kMaxDevices];
};

class RuntimeLaunch final : public RecordedLaunch {
 public:
  RuntimeLaunch(LoadedKernel& kernel, const KernelStart& launch, std::string_view arguments)
      : RecordedLaunch(&kernel, arguments), kernel_(kernel), launch_(launch) {}

  void repeat(const Addresses& addresses, GpuContext& context) override {
    const Selection selection = select_device(context.device());
    arguments().relocate(addresses, [&](void* bytes, uint64_t address) {
      CUtensorMap map;  // which is better aligned
      std::memcpy(&map, bytes, sizeof(map));
      check_map(selection.device->move_map(&map, bit_cast<void*>(address)));
      std::memcpy(bytes, &map, sizeof(map));
    });
    kernel_.start(launch_, arguments().data(), selection, context.stream());
  }

 private:
  LoadedKernel& kernel_;
  KernelStart launch_;
};

// Both of the driver's encoders take the map first and its address fourth.
template <typename... Others>
CUresult sketch_map(CUtensorMap* map, CUtensorMapDataType /*type*/, cuuint32_t /*rank*/, void* address,
                    Others... /*others*/) {
  static_assert(sizeof(*map) == MapSketch::kWords * sizeof(uint64_t));
  MapSketch::draw(map, address);
  return CUDA_SUCCESS;
}

class RuntimeLauncher {
 public:
  explicit RuntimeLauncher(GpuContext& context) : context_(context), selection_(select_device(context.device())) {
    if (context.recording() == nullptr || !context.recording()->is_rehearsing()) return;
    sketching_device_ = *selection_.device;
    sketching_device_->encode_tiled = sketch_map;
    sketching_device_->encode_im2col = sketch_map;
  }

  const Device& device() const { return sketching_device_ ? *sketching_device_ : *selection_.device; }
  GpuContext& context() const { return context_; }

  template <typename Kernel>
  void launch(const Grid& grid, const Kernel& arguments) const {
    static LoadedKernel kernel(find_kernel(arguments), Kernel::Bounds::kSharedBytes);
    start(kernel, KernelStart::of<Kernel>(grid), {reinterpret_cast<const char*>(&arguments), sizeof(arguments)});
  }

 private:
  void start(LoadedKernel& kernel, const KernelStart& launch, std::string_view arguments) const {
    Recording* recording = context_.recording();
    if (recording != nullptr && recording->is_rehearsing()) return recording->note_rehearsed_launch(&kernel, arguments);
    kernel.start(launch, arguments.data(), selection_, context_.stream());
    if (recording != nullptr) recording->note_launch(std::make_unique<RuntimeLaunch>(kernel, launch, arguments));
  }

  GpuContext& context_;
  Selection selection_;
  std::optional<Device> sketching_device_;  // in a rehearsal
};

template <typename Epilogue, typename Problem>
void run_on_gpu(const Epilogue& epilogue, const Problem& problem, GpuContext& context) {
  launch(RuntimeLauncher(context), epilogue, problem);
}

}  // namespace opforge
