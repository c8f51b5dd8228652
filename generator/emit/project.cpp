#include "emit/project.h"

#include "emit/embedded.h"
#include "emit/layout.h"
#include "emit/names.h"
#include "emit/python.h"
#include "emit/schema.h"

namespace opforge::gen {
namespace {

PlannedOp plan_op(const Op& op) {
  PlannedOp planned = {.op = &op};
  for (const Definition& definition : op.definitions) planned.fusions.push_back(fuse(definition));
  planned.epilogues = emit_epilogues(op, planned.fusions);
  return planned;
}

std::string emit_kernel(const Library& library, const PlannedOp& planned) {
  const Op& op = *planned.op;
  Strings quoted;
  Strings instances;
  std::set<std::string> launchers;
  std::set<std::string> instantiated;
  size_t number = 0;
  for (const Definition& definition : op.definitions) {
    quoted.push_back(quote_signature(definition, "//", 0) + ":");
    for (const std::string& line : definition.quoted_body) quoted.push_back(fold("//     " + line, 0, "//         "));
    const bool convolves = definition.body.convolution.has_value();
    const bool has_product = definition.body.product.has_value();
    launchers.insert(cat("#include \"opforge_runtime/cuda/launch_",
                         convolves     ? "conv"
                         : has_product ? "gemm"
                                       : "elementwise",
                         ".cuh\""));
    for (size_t i = 0; i < definition.variants.size(); ++i, ++number) {
      const std::string& type = planned.epilogues.uses[number].type;
      if (!instantiated.insert(type).second) continue;
      instances.push_back(fill("kernel_instance.cu", {{"number", cat(number)},
                                                      {"epilogue", type},
                                                      {"problem", convolves     ? "ConvProblem"
                                                                  : has_product ? "GemmProblem"
                                                                                : "ElementwiseProblem"}}));
    }
  }
  return fill("kernel.cu", {{"library", library.name},
                            {"description", join(quoted, "\n")},
                            {"header", epilogue_header(op)},
                            {"launchers", join(Strings(launchers.begin(), launchers.end()), "\n")},
                            {"namespace", cat(library_namespace(library), "::", op_namespace(op))},
                            {"instances", join(instances, "\n")}});
}

void add_runtime(Files& files, Binding binding) {
  const std::string_view other_adapter = binding == Binding::kStable ? "torch/libtorch.h" : "torch/stable.h";
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path.starts_with("runtime/") && !file.path.ends_with(other_adapter))
      files[cat("opforge_", file.path)] = file.text;
  }
}

}  // namespace

Files emit_project(const Library& library, Binding binding) {
  std::vector<PlannedOp> ops;
  for (const Op& op : library.ops) ops.push_back(plan_op(op));

  Files files;
  Strings kernels;
  Strings quoted_kernels;
  for (const PlannedOp& planned : ops) {
    const Op& op = *planned.op;
    files[epilogue_header(op)] = fill("epilogue.h", {{"library", library.name},
                                                     {"library_namespace", library_namespace(library)},
                                                     {"op_namespace", op_namespace(op)},
                                                     {"structs", planned.epilogues.code}});
    files[kernel_source(op)] = emit_kernel(library, planned);
    kernels.push_back(kernel_source(op));
    quoted_kernels.push_back(quote(kernel_source(op)) + ",");
  }
  files[library.name + ".cpp"] = emit_binding(library, ops, binding);
  files[library.name + "/__init__.py"] = emit_package_init(library);
  files[library.name + "/__init__.pyi"] = emit_stubs(library);
  files[library.name + "/_registrations.py"] = emit_registrations(library, ops);
  files[library.name + "/py.typed"] = "";
  files["setup.py"] = fill("setup.py", {{"library", library.name}, {"kernels", join(quoted_kernels, "\n")}});
  files["pyproject.toml"] = fill(
      "pyproject.toml", {{"library", library.name}, {"least_torch", binding == Binding::kStable ? "2.10" : "2.4"}});
  files["CMakeLists.txt"] = fill("CMakeLists.txt", {{"library", library.name}, {"kernels", join(kernels, "\n")}});
  add_runtime(files, binding);
  return files;
}

}  // namespace opforge::gen
