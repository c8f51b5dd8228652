// Passes an op's arguments and results through the stack of the stable ABI. TORCH_BOX would do the same, with further
// allocations for every tensor.
#pragma once

#include "../core/base.h"

#include <torch/csrc/stable/library.h>

#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace opforge OPFORGE_HIDDEN {

using ScalarType = torch::headeronly::ScalarType;

// The sole owner of a handle.
class Tensor {
 public:
  explicit Tensor(AtenTensorHandle handle) : handle_(handle) {}

  AtenTensorHandle get() const { return handle_.get(); }
  AtenTensorHandle release() { return handle_.release(); }

  // Of a function of the ABI that answers through its last parameter.
  template <typename Answer>
  Answer ask(AOTITorchError (*question)(AtenTensorHandle, Answer*)) const {
    Answer answer = {};
    TORCH_ERROR_CODE_CHECK(question(get(), &answer));
    return answer;
  }

  bool defined() const { return ask(aoti_torch_is_defined); }
  void* mutable_data_ptr() const { return ask(torch_get_mutable_data_ptr); }

 private:
  struct Deleter {
    void operator()(AtenTensorHandle handle) const { aoti_torch_delete_tensor_object(handle); }
  };

  std::unique_ptr<AtenTensorOpaque, Deleter> handle_;
};

namespace detail {

// Taking a value from the stack takes over whatever it holds.
template <typename T>
struct Unbox {
  static T take(StableIValue value) { return torch::stable::detail::to<T>(value); }
};

template <>
struct Unbox<Tensor> {
  static Tensor take(StableIValue value) { return Tensor(Unbox<AtenTensorHandle>::take(value)); }
};

// The ABI's own conversion throws for a dtype newer than its target, which would strand the tensors not yet taken.
template <>
struct Unbox<ScalarType> {
  static ScalarType take(StableIValue value) { return static_cast<ScalarType>(Unbox<int32_t>::take(value)); }
};

template <typename T>
struct Unbox<std::optional<T>> {
  static std::optional<T> take(StableIValue value) {
    const auto content = torch::stable::detail::to<std::optional<StableIValue>>(value);
    return content ? std::optional(Unbox<T>::take(*content)) : std::nullopt;
  }
};

template <typename T>
struct Unbox<std::vector<T>> {
  static std::vector<T> take(StableIValue value) {
    const auto boxed = torch::stable::detail::to<std::vector<StableIValue>>(value);
    std::vector<T> items;
    items.reserve(boxed.size());
    for (const StableIValue item : boxed) items.push_back(Unbox<T>::take(item));
    return items;
  }
};

inline void put_results(StableIValue* stack, Tensor tensor) { *stack = torch::stable::detail::from(tensor.release()); }

inline void put_results(StableIValue* stack, std::vector<Tensor> tensors) {
  std::vector<StableIValue> boxed(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) put_results(&boxed[i], std::move(tensors[i]));
  *stack = torch::stable::detail::from(boxed);
}

template <typename... Each>
void put_results(StableIValue* stack, std::tuple<Each...> results) {
  std::apply([&](Each&... each) { (put_results(stack++, std::move(each)), ...); }, results);
}

template <typename Results, typename... Parameter, size_t... kPosition>
void call_on_stack(Results (*function)(Parameter...), StableIValue* stack, std::index_sequence<kPosition...>) {
  const auto call = [&] { return function(Unbox<std::decay_t<Parameter>>::take(stack[kPosition])...); };
  if constexpr (std::is_void_v<Results>) {
    call();
  } else {
    put_results(stack, call());
  }
}

template <typename Results, typename... Parameter>
void call_on_stack(Results (*function)(Parameter...), StableIValue* stack) {
  call_on_stack(function, stack, std::index_sequence_for<Parameter...>());
}

}  // namespace detail

// The function and its schema are emitted together, so the counts are those of its parameters and its results.
template <auto kFunction>
void call_boxed(StableIValue* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
  detail::call_on_stack(kFunction, stack);
}

}  // namespace opforge
