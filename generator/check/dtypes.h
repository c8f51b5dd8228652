// The one table of dtypes.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace opforge::gen {

// What arithmetic runs in, in order of promotion. Integers are 64-bit.
enum class Number { kBool, kInteger, kFloat32, kFloat64 };

// Two dtypes can be multiplied as matrices when they share one of these.
enum class Operands { kNone, kInt8, kFloat8, kFloat16, kBFloat16, kFloat32, kFloat64 };

struct DType {
  std::string_view name;
  std::string_view alias;      // PyTorch's other name for it
  std::string_view misnomers;  // other tools' names, which get a suggestion
  std::string_view cpp_type;
  std::string_view libtorch_constant;
  std::string_view stable_constant;
  int scalar_type_code;  // how a schema spells a default
  int bytes;
  Number number;
  Operands operands;
};

std::span<const DType> all_dtypes();
const DType* find_dtype(std::string_view name);
std::string suggest_dtype(std::string_view name);

inline bool is_float(Number number) { return number >= Number::kFloat32; }

}  // namespace opforge::gen
