// An export's kernels, loaded through the driver API from PTX, a cubin or NVRTC's output.
#pragma once

#include "../core/mismatch.h"
#include "../launch/device.h"

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>

namespace opforge OPFORGE_HIDDEN {
namespace driver {

inline void check(CUresult status, const char* action) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  cuGetErrorString(status, &reason);
  fail({"CUDA failed to ", action, ": ", reason == nullptr ? "unknown error" : reason});
}

inline CUcontext current_context() {
  CUcontext context = nullptr;
  return cuCtxGetCurrent(&context) == CUDA_SUCCESS ? context : nullptr;
}

inline int device_attribute(CUdevice_attribute which) {
  CUdevice device = 0;
  int value = 0;
  check(cuCtxGetDevice(&device), "find the GPU");
  check(cuDeviceGetAttribute(&value, which, device), "query the GPU");
  return value;
}

inline int device_capability() {
  return 10 * device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

// PTX and cubins both hold, as text, their target and the toolkit's release.
inline void explain_refusal(const std::string& image, CUresult status) {
  const auto after = [&](const char* label) {
    const size_t place = image.find(label);
    return place == std::string::npos ? "" : image.c_str() + place + std::strlen(label);
  };
  const auto number = [](const char* text) { return static_cast<int>(std::strtol(text, nullptr, 10)); };
  const int capability = device_capability();
  const int target = larger(number(after(".target sm_")), number(after("-arch sm_")));
  if (status == CUDA_ERROR_NO_BINARY_FOR_GPU ||
      (status == CUDA_ERROR_INVALID_PTX && target > 0 && target != capability)) {
    fail({explain_missing_code(capability, target > 0 ? std::vector<int>{target} : std::vector<int>{})});
  }
  if (status != CUDA_ERROR_UNSUPPORTED_PTX_VERSION) return;
  int driver = 0;
  cuDriverGetVersion(&driver);
  const char* release = after("tools, release ");
  const char* minor = std::strchr(release, '.');
  if (minor != nullptr) fail({explain_new_ptx(capability, 1000 * number(release) + 10 * number(minor + 1), driver)});
}

// The driver takes no length, and would read past the end of a cubin that was cut short.
inline bool is_whole(const std::string& image) {
  if (image.compare(0, 4, "\177ELF") != 0) return !image.empty();
  const auto field = [&](size_t offset, size_t bytes) {
    uint64_t value = 0;
    if (offset + bytes <= image.size()) std::memcpy(&value, image.data() + offset, bytes);
    return value;
  };
  const uint64_t end_of_programs = field(32, 8) + field(54, 2) * field(56, 2);
  const uint64_t end_of_sections = field(40, 8) + field(58, 2) * field(60, 2);
  return image.size() >= larger<uint64_t>(larger(end_of_programs, end_of_sections), 64);
}

// Belongs to the context that was current when it was made. Any thread may use it.
class LoadedModule {
 public:
  // The probe's name has a hash of the export's sources, so that no kernel gets parameters laid out for another.
  LoadedModule(const std::string& image, const char* probe)
      : context_(current_context()), module_(load(image), cuModuleUnload), device_(examine(probe)) {}

  const Device& device() const { return device_; }
  CUcontext context() const { return context_; }

  CUfunction function(const char* entry, int shared_bytes) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto known = functions_.find(entry);
    if (known != functions_.end()) return known->second;
    CUfunction found = nullptr;
    check(cuModuleGetFunction(&found, module_.get(), entry), "find a kernel");
    if (shared_bytes > kPlainSharedBytes) {
      check(cuFuncSetAttribute(found, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes),
            "reserve shared memory");
    }
    return functions_[entry] = found;
  }

 private:
  static CUmodule load(const std::string& image) {
    if (current_context() == nullptr) fail({"no CUDA context is current; make one current before loading kernels"});
    if (!is_whole(image)) fail({"the kernels' image is empty or cut short"});
    CUmodule module = nullptr;
    const CUresult status = cuModuleLoadData(&module, image.c_str());
    if (status != CUDA_SUCCESS) explain_refusal(image, status);
    check(status, "load the kernels");
    return module;
  }

  Device examine(const char* probe_entry) const {
    CUfunction function = nullptr;
    const CUresult status = cuModuleGetFunction(&function, module_.get(), probe_entry);
    if (status == CUDA_ERROR_NOT_FOUND)
      fail({"these kernels and this header come from different exports; take both from one"});
    check(status, "load the kernels");
    Probe probe = {};
    check(cuFuncGetAttribute(&probe.most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function), "query a kernel");
    check(cuFuncGetAttribute(&probe.ptx_version, CU_FUNC_ATTRIBUTE_PTX_VERSION, function), "query a kernel");
    Device device(device_capability(), device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), probe);
    device.encode_tiled = cuTensorMapEncodeTiled;
    device.encode_im2col = cuTensorMapEncodeIm2col;
    return device;
  }

  CUcontext context_;
  std::unique_ptr<CUmod_st, decltype(&cuModuleUnload)> module_;
  Device device_;
  mutable std::mutex mutex_;
  mutable std::map<const char*, CUfunction> functions_;
};

}  // namespace driver
}  // namespace opforge
