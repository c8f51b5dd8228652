#include "emit/names.h"

#include <algorithm>

namespace opforge::gen {
namespace {

constexpr std::string_view kKeywords =
    "alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t char32_t co_await co_return "
    "co_yield compl concept const const_cast consteval constexpr constinit decltype default delete do double "
    "dynamic_cast enum explicit export extern false float friend goto inline int long mutable namespace new noexcept "
    "not_eq nullptr operator or_eq private protected public register reinterpret_cast requires restrict short signed "
    "sizeof static static_assert static_cast struct switch template this thread_local throw true typedef typeid "
    "typename typeof union unsigned using virtual void volatile wchar_t xor xor_eq";

// Object-like macros of GCC and the C library that do not start with a capital.
constexpr std::string_view kMacros =
    "errno h_errno i386 linux math_errhandling sched_priority stderr stdin stdout unix";
constexpr std::string_view kMacroPrefixes = "cuda cuCtx cuMem cuStream pthread_ sa_ si_ sigev_ st_";

// What emitted functions call, besides the tables' own names.
constexpr std::string_view kRuntimeNames =
    "add_unfused check_given check_length epsilon_of exact_integer infinity name_dtype naming_errors power round_to "
    "std store_result subtract_unfused to_argument torch widen";

bool is_reserved(const std::string& name) {
  return is_one_of(name, kKeywords) || is_one_of(name, kRuntimeNames) || could_be_macro(name) ||
         std::ranges::count(all_functions(), name, &Function::code) > 0 ||
         std::ranges::count(all_reductions(), name, &Function::code) > 0 ||
         std::ranges::count(all_dtypes(), name, &DType::cpp_type) > 0;
}

}  // namespace

// A capital alone is safe, and is how sizes and dtype variables are usually written.
bool could_be_macro(const std::string& name) {
  const auto starts_with = [&](const std::string& prefix) { return name.starts_with(prefix); };
  return (name.size() > 1 && name[0] >= 'A' && name[0] <= 'Z') || is_one_of(name, kMacros) ||
         std::ranges::any_of(split(kMacroPrefixes, ' '), starts_with);
}

std::string CppScope::declare(const std::string& wish) {
  const std::string base = is_reserved(wish) ? wish + "_" : wish;
  std::string name = base;
  for (int number = 2; !taken_.insert(name).second; ++number) name = cat(base, base.ends_with('_') ? "" : "_", number);
  return name;
}

std::string public_name(const std::string& name, const Strings& neighbours) {
  const bool is_capitals = name.size() > 1 && std::ranges::none_of(name, [](char c) { return c >= 'a' && c <= 'z'; });
  if (!is_capitals && name != "Module" && !is_one_of(name, kKeywords) && !is_one_of(name, kMacros)) return name;
  std::string escaped = name + "_";
  while (std::ranges::count(neighbours, escaped) > 0) escaped += '_';
  return escaped;
}

std::string library_namespace(const Library& library) { return library.name + "_library"; }
std::string op_namespace(const Op& op) { return op.name + "_op"; }
std::string epilogue_header(const Op& op) { return op.name + "_epilogue.h"; }
std::string include_epilogue(const Op& op) { return "#include " + quote(epilogue_header(op)); }

// Object files are named for their sources' stems, and the binding has the library's.
std::string kernel_source(const Library& library, const Op& op) {
  return cat(op.name, op.name + "_kernel" == library.name ? "_kernels.cu" : "_kernel.cu");
}

}  // namespace opforge::gen
