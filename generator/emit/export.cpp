#include "emit/export.h"

#include "emit/names.h"
#include "emit/templates.h"

namespace opforge::gen {
namespace {

std::string emit_dtypes() {
  Strings constants;
  Strings sizes;
  Strings names;
  for (const DType& dtype : all_dtypes()) {
    constants.push_back(driver_constant(dtype) + ",");
    sizes.push_back(cat(dtype.bytes));
    names.push_back(cat("case ScalarType::", driver_constant(dtype), ": return ", quote(dtype.name), ';'));
  }
  return fill("export_dtypes.h",
              {{"constants", join(constants, "\n")}, {"sizes", join(sizes, ", ")}, {"names", join(names, "\n")}});
}

std::string emit_mentions(const Library& library, const PlannedOp& planned) {
  const std::string name = op_namespace(*planned.op) + "_name";
  Strings lines = {cat("constexpr char ", name, "[] = ", quote(planned.op->name), ';')};
  for (const KernelInstance& instance : planned.instances) {
    lines.push_back(cat("template void mention_kernels(const NoteTaker<", name, ">&, ",
                        instance.parameter_types(cat(library_namespace(library), "::", op_namespace(*planned.op))),
                        ");"));
  }
  return join(lines, "\n");
}

}  // namespace

Files emit_export(const Library& library, const std::vector<PlannedOp>& ops) {
  Files files = emit_headers(library, ops, Binding::kDriver);
  Strings taken;
  for (const Op& op : library.ops) taken.push_back(op.name);
  Strings includes;
  Strings functions;
  Strings names;
  Strings mentions;
  for (const PlannedOp& planned : ops) {
    includes.push_back(include_epilogue(*planned.op));
    functions.push_back(emit_op(library, planned, Binding::kDriver));
    names.push_back(cat("inline constexpr auto& ", taken.emplace_back(public_name(planned.op->name, taken)),
                        " = ::opforge::", library_namespace(library), "::", op_namespace(*planned.op), "::run;"));
    mentions.push_back(emit_mentions(library, planned));
  }
  std::string sources = join(functions, "");
  for (const auto& [path, text] : files) sources += text;

  const Fields fields = {{"library", library.name},
                         {"namespace", library_namespace(library)},
                         {"public_namespace", public_name(library.name, {})},
                         {"probe", "probe_" + hash_of(sources)},
                         {"includes", join(includes, "\n")},
                         {"ops", join(functions, "\n")},
                         {"names", join(names, "\n")},
                         {"mentions", join(mentions, "\n")}};
  files[library.name + ".hpp"] = fill("export.hpp", fields);
  files[library.name + ".cu"] = fill("export.cu", fields);
  files["opforge_runtime/driver/dtypes.h"] = emit_dtypes();
  files["list-kernels.cpp"] = fill("export_listing.cpp", fields);
  return files;
}

}  // namespace opforge::gen
