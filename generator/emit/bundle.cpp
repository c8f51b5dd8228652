#include "emit/bundle.h"

#include "check/kernels.h"
#include "check/library.h"
#include "emit/embedded.h"
#include "emit/names.h"
#include "emit/schema.h"
#include "emit/templates.h"

namespace opforge::gen {
namespace {

std::string describe_unit(const std::string& source, const Strings& headers, const Strings& flags = {}) {
  const auto list = [](Strings items) {
    for (std::string& item : items) item = quote(item);
    return cat('[', join(items, ", "), ']');
  };
  return cat("{\"source\": ", quote(source), ", \"headers\": ", list(headers), ", \"flags\": ", list(flags), '}');
}

// The first instance takes as long to compile as all the others.
Strings add_kernel_parts(const Library& library, const Op& op, const KernelInstance& instance, Files& files) {
  if (!instance.has_product) return {};
  const std::string epilogue = cat(library_namespace(library), "::", op_namespace(op), "::", instance.epilogue);
  std::vector<Strings> groups(instance.on_tensor_cores ? 2 : 1);
  for (size_t number = 0; number < std::size(kInstances); ++number) {
    (number == 0 ? groups.front() : groups.back())
        .push_back(cat("template const void* find_instance<", epilogue, ", ", number, ">();"));
  }
  Strings parts;
  for (const Strings& group : groups) {
    parts.push_back(cat(op.name, '-', instance.variant, "-part-", parts.size(), ".cu"));
    files[parts.back()] =
        fill("kernel_part.cu",
             {{"library", library.name}, {"header", epilogue_header(op)}, {"instances", join(group, "\n")}});
  }
  return parts;
}

// LibTorch's headers take so long to compile that its binding stays whole.
Strings add_units(const Library& library, const std::vector<PlannedOp>& ops, Files& files, Binding binding) {
  Strings units;
  Strings epilogues;
  for (const PlannedOp& planned : ops) {
    const Strings own = {epilogues.emplace_back(epilogue_header(*planned.op))};
    for (const KernelInstance& instance : planned.instances) {
      Strings flags = {cat("-DOPFORGE_ONLY_VARIANT=", instance.variant)};
      if (instance.has_product) flags.emplace_back("-DOPFORGE_INSTANCES_APART");
      units.push_back(describe_unit(kernel_source(library, *planned.op), own, flags));
      for (const std::string& part : add_kernel_parts(library, *planned.op, instance, files))
        units.push_back(describe_unit(part, own));
    }
    if (binding != Binding::kStable) continue;
    const std::string part = planned.op->name + "-binding.cpp";
    files[part] = emit_binding_part(library, planned);
    units.push_back(describe_unit(part, own));
  }
  const std::string source = library.name + ".cpp";
  if (binding == Binding::kStable) files[source] = emit_binding_without_ops(library);
  units.push_back(describe_unit(source, binding == Binding::kStable ? Strings{} : epilogues));
  return units;
}

}  // namespace

std::string bundle(const Library& library, const std::vector<PlannedOp>& planned, Files files, Binding binding) {
  Strings ops;
  for (const Op& op : library.ops)
    ops.push_back(cat("{\"name\": ", quote(op.name), ", \"schema\": ", quote(schema_of(op)), '}'));
  const Strings units = binding == Binding::kDriver ? Strings{} : add_units(library, planned, files, binding);
  const std::string shortcuts = "libtorch-shortcuts.cpp";
  const bool has_shortcuts = binding != Binding::kDriver && !is_derived_library(library.name);
  if (has_shortcuts) files[shortcuts] = embedded_text("runtime/torch/shortcuts.cpp");
  const auto object = [](const std::map<std::string, std::string>& texts) {
    Strings entries;
    for (const auto& [key, text] : texts) entries.push_back(cat(quote(key), ": ", quote(text)));
    return cat('{', join(entries, ", "), '}');
  };
  return cat("{\"library\": ", quote(library.name), ", \"ops\": [", join(ops, ", "), "], \"units\": [",
             join(units, ", "), "], \"shortcuts\": ", has_shortcuts ? describe_unit(shortcuts, {}) : "null",
             ", \"files\": ", object(files), ", \"derived\": ", object(derived_ops_of(planned)), "}\n");
}

}  // namespace opforge::gen
