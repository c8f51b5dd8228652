#include "check/dtypes.h"

#include <algorithm>
#include <array>

#include "support/text.h"

namespace opforge::gen {
namespace {

using enum Number;

// clang-format off
constexpr std::array<DType, 12> kDTypes = {{
  {"int8",          "",       "i8 s8 I8 int8_t char",  "int8_t",        "torch::kI8",            "ScalarType::Char",           1, 1, kInteger, Operands::kInt8},
  {"uint8",         "",       "u8 U8 uint8_t byte",    "uint8_t",       "torch::kU8",            "ScalarType::Byte",           0, 1, kInteger, Operands::kInt8},
  {"int16",         "short",  "i16 s16 int16_t",       "int16_t",       "torch::kI16",           "ScalarType::Short",          2, 2, kInteger, Operands::kNone},
  {"int32",         "int",    "i32 s32 I32 int32_t",   "int32_t",       "torch::kI32",           "ScalarType::Int",            3, 4, kInteger, Operands::kNone},
  {"int64",         "long",   "i64 s64 int64_t",       "int64_t",       "torch::kI64",           "ScalarType::Long",           4, 8, kInteger, Operands::kNone},
  {"bool",          "",       "b1 i1 boolean",         "bool",          "torch::kBool",          "ScalarType::Bool",          11, 1, kBool,    Operands::kNone},
  {"float16",       "half",   "f16 fp16 half_t",       "float16",       "torch::kF16",           "ScalarType::Half",           5, 2, kFloat32, Operands::kFloat16},
  {"bfloat16",      "",       "bf16 bfloat",           "bfloat16",      "torch::kBFloat16",      "ScalarType::BFloat16",      15, 2, kFloat32, Operands::kBFloat16},
  {"float32",       "float",  "f32 fp32",              "float",         "torch::kF32",           "ScalarType::Float",          6, 4, kFloat32, Operands::kFloat32},
  {"float64",       "double", "f64 fp64",              "double",        "torch::kF64",           "ScalarType::Double",         7, 8, kFloat64, Operands::kFloat64},
  {"float8_e4m3fn", "",       "f8 fp8 float8 e4m3",    "float8_e4m3fn", "torch::kFloat8_e4m3fn", "ScalarType::Float8_e4m3fn", 24, 1, kFloat32, Operands::kFloat8},
  {"float8_e5m2",   "",       "e5m2 bf8",              "float8_e5m2",   "torch::kFloat8_e5m2",   "ScalarType::Float8_e5m2",   23, 1, kFloat32, Operands::kFloat8},
}};
// clang-format on

}  // namespace

std::span<const DType> all_dtypes() { return kDTypes; }

const DType* find_dtype(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kDTypes, [&](const DType& dtype) { return !name.empty() && (dtype.name == name || dtype.alias == name); });
  return found == kDTypes.end() ? nullptr : found;
}

std::string suggest_dtype(std::string_view name) {
  if (is_one_of(name, "tf32 tfloat32")) return "use float32, with @options(precision=\"tf32\") above the def";
  Strings names;
  for (const DType& dtype : kDTypes) {
    if (is_one_of(name, dtype.misnomers)) return cat("did you mean '", dtype.name, "'?");
    names.emplace_back(dtype.name);
  }
  const std::string near = suggest(name, names);
  return near.empty() ? "the dtypes are " + join(names, ", ") : near;
}

}  // namespace opforge::gen
