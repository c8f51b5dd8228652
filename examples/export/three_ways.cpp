// Runs one convolution without PyTorch, three ways: from PTX, from a cubin, and compiled by NVRTC.
//
//   opforge export layer.op -o exported --arch 9.0a
//   nvcc -std=c++17 -Iexported three_ways.cpp -lcuda -lnvrtc -o three_ways
//   ./three_ways exported sm_90a

#include <nvrtc.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <sstream>

#include "layer.hpp"

namespace {

namespace layer = opforge::ops::layer;
using opforge::driver::ScalarType;
using opforge::driver::Stream;
using opforge::driver::Tensor;

void check(CUresult status) {
  if (status != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(status));
}

std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

std::string compile_with_nvrtc(const std::string& directory, const std::string& target) {
  const std::string include = "-I" + directory;
  const std::string architecture = "-arch=" + target;
  const char* options[] = {"-std=c++17", include.c_str(), architecture.c_str()};
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, read_file(directory + "/layer.cu").c_str(), "layer.cu", 0, nullptr, nullptr);
  const bool compiled = nvrtcCompileProgram(program, 3, options) == NVRTC_SUCCESS;

  size_t size = 0;
  (compiled ? nvrtcGetCUBINSize : nvrtcGetProgramLogSize)(program, &size);
  std::string output(size, '\0');
  (compiled ? nvrtcGetCUBIN : nvrtcGetProgramLog)(program, output.data());
  nvrtcDestroyProgram(&program);
  if (!compiled) throw std::runtime_error(output);
  return output;
}

// Numbers from -1 to 1, which bfloat16 holds exactly.
CUdeviceptr upload_pattern(size_t count) {
  std::vector<uint16_t> elements(count);
  for (size_t i = 0; i < count; ++i) {
    const float value = (static_cast<float>(i * 7919 % 251) - 125) / 128;
    uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof(bits));
    elements[i] = bits >> 16;
  }
  CUdeviceptr address = 0;
  check(cuMemAlloc(&address, 2 * count));
  check(cuMemcpyHtoD(address, elements.data(), 2 * count));
  return address;
}

Tensor channels_last(int64_t count, int64_t channels, int64_t height, int64_t width) {
  return {upload_pattern(count * channels * height * width),
          ScalarType::bfloat16,
          {count, channels, height, width},
          {height * width * channels, 1, width * channels, channels}};
}

// FNV-1a, over the result's elements as they lie in memory.
uint64_t checksum(const Tensor& result) {
  std::vector<uint16_t> elements(result.sizes()[0] * result.strides()[0]);
  check(cuMemcpyDtoH(elements.data(), result.data(), 2 * elements.size()));
  uint64_t hash = 0xcbf29ce484222325;
  for (const uint16_t element : elements) hash = (hash ^ element) * 0x100000001b3;
  return hash;
}

void run_three_ways(const std::string& directory, const std::string& target) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDeviceGet(&device, 0));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));

  const Tensor x = channels_last(16, 128, 28, 28);
  const Tensor w = channels_last(256, 128, 3, 3);
  const Tensor bias(upload_pattern(256), ScalarType::bfloat16, {256});
  const auto run = [&](const char* way, const std::string& image) {
    const layer::Module module(image);
    const Tensor y = layer::conv_relu(module, Stream(), x, w, bias, {1, 1});
    std::cout << way << ' ' << checksum(y) << '\n';
  };
  run("ptx", read_file(directory + "/layer." + target + ".ptx"));
  run("cubin", read_file(directory + "/layer." + target + ".cubin"));
  run("nvrtc", compile_with_nvrtc(directory, target));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::runtime_error("usage: three_ways EXPORT_DIRECTORY sm_90a");
    run_three_ways(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
