#include "check/arguments.h"

#include <algorithm>

#include "support/text.h"

namespace opforge::gen {

using syntax::Expr;

std::vector<const Expr*> bind_arguments(const CallSite& call, std::span<const Slot> slots) {
  const std::string& function = call.callee->text;
  Strings names;
  for (const Slot& slot : slots) names.emplace_back(slot.name);
  const auto position = [&](std::string_view name) -> size_t { return std::ranges::find(names, name) - names.begin(); };

  // The receiver is the input, if there is one, and else first: x.where(condition, y) is where(condition, x, y).
  std::vector<const Expr*> bound(slots.size());
  if (call.receiver != nullptr) bound[position("input") < slots.size() ? position("input") : 0] = call.receiver;
  for (const Expr& argument : call.arguments) {
    const bool named = argument.kind == Expr::Kind::kKeyword;
    const size_t slot = named ? position(argument.text) : std::ranges::find(bound, nullptr) - bound.begin();
    if (slot == slots.size()) {
      throw DescriptionError(
          argument.span,
          named ? cat(function, " has no argument '", argument.text, '\'') : cat("too many arguments for ", function),
          cat("it takes ", join(names, ", ")));
    }
    if (bound[slot] != nullptr) throw DescriptionError(argument.span, cat('\'', names[slot], "' is given twice"));
    bound[slot] = named ? argument.children.data() : &argument;
  }
  return bound;
}

std::optional<DescriptionError> find_misfit(const CallSite& call, std::span<const Slot> slots,
                                            std::span<const Expr* const> bound) {
  for (size_t i = 0; i < slots.size(); ++i) {
    const Slot& slot = slots[i];
    const Expr* given = bound[i];
    if (given == nullptr ? slot.implied || slot.default_number
                         : (slot.setting.empty() ? !given->is_name("None") : syntax::print(*given) == slot.setting)) {
      continue;
    }
    if (given == nullptr || slot.setting.empty()) {
      return DescriptionError(call.callee->focus, cat(call.callee->text, " needs a value for '", slot.name, '\''));
    }
    Strings allowed;
    for (const Function& row : all_functions()) {
      if (row.name == call.callee->text && !row.slots[i].setting.empty()) allowed.emplace_back(row.slots[i].setting);
    }
    return DescriptionError(given->span, cat(slot.name, " must be ", join(allowed, " or ")));
  }
  return std::nullopt;
}

std::vector<const Expr*> bind_all(const CallSite& call, const std::vector<Slot>& slots) {
  std::vector<const Expr*> bound = bind_arguments(call, slots);
  for (size_t i = 0; i < bound.size(); ++i) {
    if (!slots[i].implied || bound[i] == nullptr || !bound[i]->is_name("None")) continue;
    if (!slots[i].takes_none)
      throw DescriptionError(bound[i]->span, cat(slots[i].name, " cannot be None"), "leave it out for its default");
    bound[i] = nullptr;
  }
  if (const std::optional<DescriptionError> misfit = find_misfit(call, slots, bound)) throw DescriptionError(*misfit);
  return bound;
}

}  // namespace opforge::gen
