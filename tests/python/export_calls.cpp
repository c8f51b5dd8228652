// Calls an export of export_calls.op rightly and wrongly, and prints what comes of each. test_export.py builds it.

#include <fstream>
#include <iostream>
#include <sstream>

#include "export_calls.hpp"

namespace {

namespace ops = opforge::ops::export_calls;
using opforge::driver::check;
using opforge::driver::ScalarType;
using opforge::driver::Stream;
using opforge::driver::Tensor;

std::string read_file(const char* path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

template <typename Body>
void report(const char* name, const Body& body) {
  try {
    const auto value = body();
    std::cout << name << ": " << value << '\n';
  } catch (const std::exception& error) {
    std::cout << name << ": " << error.what() << '\n';
  }
}

Tensor ones(int64_t rows, int64_t columns) {
  CUdeviceptr address = 0;
  check(cuMemAlloc(&address, rows * columns), "allocate");
  check(cuMemsetD8(address, 1, rows * columns), "fill");
  return {address, ScalarType::int8, {rows, columns}};
}

int last_element(const Tensor& matrix) {
  int value = 0;
  check(cuCtxSynchronize(), "finish");
  check(cuMemcpyDtoH(&value, matrix.data() + 4 * (matrix.sizes()[0] * matrix.sizes()[1] - 1), 4), "read");
  return value;
}

int load(const std::string& image) { return ops::Module(image).device().gpu.multiprocessors; }

void make_calls(const std::string& image) {
  const ops::Module module(image);
  int allocations = 0;
  Stream stream = {nullptr, [&](size_t bytes, CUstream handle) {
                     ++allocations;
                     return opforge::driver::allocate_on_stream(bytes, handle);
                   }};
  check(cuStreamCreate(&stream.handle, CU_STREAM_DEFAULT), "make a stream");
  const Tensor product = ops::gemm(module, stream, ones(3, 4099), ones(4099, 10), std::nullopt, 2);
  report("repacked and split", [&] { return last_element(product); });
  report("allocations", [&] { return allocations; });
  report("large", [&] { return last_element(ops::gemm(module, stream, ones(4096, 4096), ones(4096, 4096), {}, 1)); });
  report("written", [&] {
    ops::new_(module, stream, product, 5, true);
    return last_element(product);
  });
  report("second result", [&] { return last_element(std::get<1>(ops::totals(module, stream, product))); });
  report("list", [&] {
    return last_element(ops::each(module, stream, {ones(3, 16), ones(5, 33)}, {ones(16, 8), ones(33, 2)})[1]);
  });
  report("grouped", [&] {
    const Tensor one = ops::gemm(module, stream, ones(1, 1), ones(1, 1), {}, 1);
    const Tensor index(one.data(), ScalarType::int32, {1});
    const Tensor w(ones(48, 32).data(), ScalarType::int8, {1, 48, 32});
    return last_element(std::get<1>(ops::routed(module, stream, ones(2, 48), index, w, index)));
  });
  report("empty", [&] {
    return ops::gemm(module, stream, Tensor(0, ScalarType::int8, {0, 4}), ones(4, 4), {}, 1).data();
  });
  report("shapes", [&] { return ops::gemm(module, stream, ones(3, 4), ones(5, 6), {}, 1).data(); });
  report("dtype", [&] { return ops::gemm(module, stream, product, ones(10, 6), {}, 1).data(); });
  report("strides", [&] { return Tensor(product.data(), ScalarType::int8, {2, 2}, {1}).data(); });
  report("cut short", [&] { return load(image.substr(0, image.size() / 2)); });
}

}  // namespace

// The arguments are this export's cubin, then images that do not fit.
int main(int argc, char** argv) {
  report("no context", [&] { return load(read_file(argv[1])); });
  report("finished", [&] {
    CUcontext context = nullptr;
    check(cuInit(0), "start");
    check(cuDevicePrimaryCtxRetain(&context, 0), "make a context");
    check(cuCtxSetCurrent(context), "use the context");
    for (int i = 2; i < argc; ++i) report(argv[i], [&] { return load(read_file(argv[i])); });
    make_calls(read_file(argv[1]));
    return "yes";
  });
  return 0;
}
