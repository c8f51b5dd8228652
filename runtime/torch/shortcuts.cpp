// What spares a call's time on the host, but is beyond the stable ABI. Only `opforge.load` builds this, for the PyTorch
// at hand.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/cuda/EmptyTensor.h>

#include <algorithm>
#include <string>
#include <vector>

namespace {

bool needs_autograd(const c10::IValue& argument) {
  if (argument.isList()) {
    const c10::ArrayRef<c10::IValue> items = argument.toListRef();
    return std::any_of(items.begin(), items.end(), needs_autograd);
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return false;
  const at::Tensor& tensor = argument.toTensor();
  return (tensor.requires_grad() && c10::GradMode::is_enabled()) || tensor._fw_grad(0).defined();
}

// Lets the calls that autograd has nothing to record for go past its kernel, which is in Python. That is registered for
// all of autograd's keys, so one that the gate does not take still leads to it.
void gate(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto count = static_cast<std::ptrdiff_t>(op.schema().arguments().size());
  const bool is_needed = std::any_of(stack->end() - count, stack->end(), needs_autograd);
  keys = keys & c10::after_autograd_keyset;
  op.redispatchBoxed(is_needed ? keys.add(c10::DispatchKey::AutogradOther) : keys, stack);
}

}  // namespace

// Allocates without a second pass through the dispatcher. The result is a handle of the stable ABI.
extern "C" __attribute__((visibility("hidden"))) void* opforge_allocate_on_gpu(size_t rank, const int64_t* sizes,
                                                                               const int64_t* strides, int dtype,
                                                                               int device) {
  const auto type = static_cast<c10::ScalarType>(dtype);
  const c10::Device gpu(c10::kCUDA, static_cast<c10::DeviceIndex>(device));
  return new at::Tensor(at::detail::empty_strided_cuda({sizes, rank}, {strides, rank}, type, gpu));
}

// Puts the gate before one op. With no op, takes it from all. torch::Library would take a second longer to compile.
extern "C" __attribute__((visibility("default"))) void opforge_attach_gate(const char* library, const char* op) {
  static std::vector<c10::RegistrationHandleRAII> gates;
  if (op == nullptr) return gates.clear();
  for (const c10::DispatchKey key : {c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutogradCUDA}) {
    gates.push_back(c10::Dispatcher::singleton().registerImpl({std::string(library) + "::" + op, ""}, key,
                                                              c10::KernelFunction::makeFromBoxedFunction<&gate>(), {},
                                                              nullptr, "opforge's autograd gate"));
  }
}
