// One call of an op that takes lists: a call for each item, whose problems are solved together.
#pragma once

#include "call.h"

namespace opforge OPFORGE_HIDDEN {

// A list's items, or one argument that every problem shares.
struct ListArgument {
  Argument shared;
  std::optional<std::vector<Argument>> items;

  ListArgument(const Argument& argument) : shared(argument) {}  // NOLINT(google-explicit-constructor)
  explicit ListArgument(std::vector<Argument> list) : items(std::move(list)) {}
};

template <typename Backend>
class CallListOn {
 public:
  using Call = CallOn<Backend>;
  using Tensors = std::vector<typename Backend::Tensor>;

  static ListArgument items(const Tensors& tensors) {
    std::vector<Argument> list;
    for (const auto& tensor : tensors) list.push_back(Backend::describe(tensor));
    return ListArgument(std::move(list));
  }

  static ListArgument items(const std::optional<Tensors>& tensors) {
    return tensors ? items(*tensors) : absent_argument();
  }

  template <typename... Placement>
  CallListOn(const Operator& op, const ListArgument* arguments, const Placement&... placement) {
    const std::vector<Parameter>& parameters = op.definitions[0].parameters;
    const size_t length = common_length(parameters, arguments);
    arguments_.reserve(length * parameters.size());
    calls_.reserve(length);
    for (size_t item = 0; item < length; ++item) {
      for (size_t i = 0; i < parameters.size(); ++i)
        arguments_.push_back(arguments[i].items ? (*arguments[i].items)[item] : arguments[i].shared);
      naming_item(item, [&] {
        const Call& call = calls_.emplace_back(op, &arguments_[item * parameters.size()], placement...);
        if (call.device() != calls_[0].device()) fail({"the tensors must be on the same device as in item 0"});
        if (call.variant() != variant()) fail({"the tensors must have the same dtypes and definition as in item 0"});
      });
    }
  }

  int variant() const { return calls_.empty() ? 0 : calls_[0].variant(); }

  // A list of tensors, or a tuple of lists. An epilogue may hold sizes, so each item makes its own.
  template <typename MakeEpilogue>
  auto compute(const MakeEpilogue& make_epilogue) const {
    using Epilogue = decltype(make_epilogue(calls_[0]));
    return compute<Epilogue>(typename CountTo<kResultCount<Epilogue>>::Type{}, make_epilogue);
  }

 private:
  static size_t common_length(const std::vector<Parameter>& parameters, const ListArgument* arguments) {
    size_t first = 0;
    while (!arguments[first].items) ++first;
    const auto length_of = [&](size_t i) { return arguments[i].items.value().size(); };
    for (size_t i = first; i < parameters.size(); ++i) {
      if (!arguments[i].items || length_of(i) == length_of(first)) continue;
      fail({parameters[i].name, " must have ", std::to_string(length_of(first)), " tensors (as ",
            parameters[first].name, " has), got ", std::to_string(length_of(i))});
    }
    return length_of(first);
  }

  template <typename Body>
  static void naming_item(size_t item, const Body& body) {
    try {
      body();
    } catch (const Error& error) {
      fail({"in item ", std::to_string(item), " of the lists, ", error.what()});
    }
  }

  template <typename Epilogue, typename MakeEpilogue, int... kResult>
  auto compute(Indices<kResult...> /*results*/, const MakeEpilogue& make_epilogue) const {
    std::tuple lists{(void(kResult), Tensors())...};
    std::vector<Epilogue> epilogues;
    std::vector<GemmProblem> problems;
    problems.reserve(calls_.size());
    for (size_t item = 0; item < calls_.size(); ++item) {
      const Epilogue epilogue = make_epilogue(calls_[item]);
      naming_item(item, [&] {
        auto results = calls_[item].template make_results<Epilogue>([&](const GemmProblem& problem) {
          epilogues.push_back(epilogue);
          problems.push_back(problem);
        });
        (std::get<kResult>(lists).push_back(std::move(std::get<kResult>(results))), ...);
      });
    }
    if (!problems.empty()) calls_[0].backend().solve(epilogues, problems);
    return Call::unless_single(std::move(lists));
  }

  std::vector<Argument> arguments_;  // item by item
  std::vector<Call> calls_;
};

}  // namespace opforge
