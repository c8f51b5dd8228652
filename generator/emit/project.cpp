#include "emit/project.h"

#include "emit/embedded.h"
#include "emit/layout.h"
#include "emit/names.h"
#include "emit/python.h"
#include "emit/schema.h"

namespace opforge::gen {
namespace {

std::string emit_kernel(const Library& library, const PlannedOp& planned) {
  const Op& op = *planned.op;
  Strings quoted;
  Strings instances;
  std::set<std::string> launchers;
  for (const Definition& definition : op.definitions) {
    quoted.push_back(quote_signature(definition, "//", 0) + ":");
    for (const std::string& line : definition.quoted_body) quoted.push_back(fold("//     " + line, 0, "//         "));
  }
  for (const KernelInstance& instance : planned.instances) {
    launchers.insert("#include " + quote(cat("opforge_runtime/launch/", instance.launch_header)));
    instances.push_back(
        fill("kernel_instance.cu", {{"number", cat(instance.variant)}, {"types", instance.parameter_types("op")}}));
  }
  return fill("kernel.cu", {{"library", library.name},
                            {"description", join(quoted, "\n")},
                            {"header", epilogue_header(op)},
                            {"launchers", join(Strings(launchers.begin(), launchers.end()), "\n")},
                            {"namespace", cat(library_namespace(library), "::", op_namespace(op))},
                            {"instances", join(instances, "\n")}});
}

// Whether the binding has any use for a file of runtime/.
bool is_needed(std::string_view path, Binding binding) {
  const auto is_in = [&](std::string_view place) { return path.starts_with(cat("runtime/", place)); };
  if (binding == Binding::kDriver) return is_in("") && !is_in("torch/") && !is_in("cpu/") && !is_in("cuda/launcher");
  return is_in("") && !is_in("driver/") && !is_in(binding == Binding::kStable ? "torch/libtorch.h" : "torch/stable.h");
}

}  // namespace

Files emit_headers(const Library& library, const std::vector<PlannedOp>& ops, Binding binding) {
  Files files;
  for (const PlannedOp& planned : ops) {
    files[epilogue_header(*planned.op)] = fill("epilogue.h", {{"library", library.name},
                                                              {"library_namespace", library_namespace(library)},
                                                              {"op_namespace", op_namespace(*planned.op)},
                                                              {"structs", planned.epilogues.code}});
  }
  for (const EmbeddedFile& file : embedded_files()) {
    if (is_needed(file.path, binding)) files[cat("opforge_", file.path)] = file.text;
  }
  return files;
}

Files emit_project(const Library& library, Binding binding) {
  const std::vector<PlannedOp> ops = plan_ops(library);
  Files files = emit_headers(library, ops, binding);
  Strings kernels;
  Strings quoted_kernels;
  for (const PlannedOp& planned : ops) {
    const Op& op = *planned.op;
    files[kernel_source(library, op)] = emit_kernel(library, planned);
    kernels.push_back(kernel_source(library, op));
    quoted_kernels.push_back(quote(kernel_source(library, op)) + ",");
  }
  files[library.name + ".cpp"] = emit_binding(library, ops, binding);
  files[library.name + "/__init__.py"] = emit_package_init(library);
  files[library.name + "/__init__.pyi"] = emit_stubs(library);
  files[library.name + "/_registrations.py"] = emit_registrations(library, ops);
  files[library.name + "/_loading.py"] = fill("package_loading.py", {{"library", library.name}});
  files[library.name + "/py.typed"] = "";
  files["setup.py"] = fill("setup.py", {{"library", library.name},
                                        {"kernels", join(quoted_kernels, "\n")},
                                        {"binding", binding == Binding::kStable ? "stable" : "libtorch"}});
  files["pyproject.toml"] = fill(
      "pyproject.toml", {{"library", library.name}, {"least_torch", binding == Binding::kStable ? "2.10" : "2.4"}});
  files["CMakeLists.txt"] = fill("CMakeLists.txt", {{"library", library.name}, {"kernels", join(kernels, "\n")}});
  return files;
}

}  // namespace opforge::gen
