// Calls mylib::gemm from C++, with no Python. Linking the generated library registers the op.

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <iostream>

namespace {

bool call_gemm() {
  using Gemm = at::Tensor(const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& c, double alpha,
                          double beta);
  const auto gemm = c10::Dispatcher::singleton().findSchemaOrThrow("mylib::gemm", "").typed<Gemm>();

  const at::Device device = at::hasCUDA() ? at::kCUDA : at::kCPU;
  const at::Tensor a = at::randint(-128, 128, {100, 75}, at::kChar);
  const at::Tensor b = at::randint(-128, 128, {75, 30}, at::kChar);
  const at::Tensor product = gemm.call(a.to(device), b.to(device), std::nullopt, 1, 1);

  const bool is_right = at::equal(product.cpu(), at::mm(a.to(at::kInt), b.to(at::kInt)));
  std::cout << "mylib::gemm on " << device << " is " << (is_right ? "right" : "wrong") << '\n';
  return is_right;
}

}  // namespace

int main() {
  try {
    return call_gemm() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
