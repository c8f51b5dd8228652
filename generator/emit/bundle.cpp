#include "emit/bundle.h"

#include "emit/layout.h"
#include "emit/names.h"
#include "emit/schema.h"

namespace opforge::gen {
namespace {

std::string describe_unit(const std::string& source, const Strings& headers, const Strings& flags = {}) {
  const auto list = [](Strings items) {
    for (std::string& item : items) item = quote(item);
    return cat('[', join(items, ", "), ']');
  };
  return cat("{\"source\": ", quote(source), ", \"headers\": ", list(headers), ", \"flags\": ", list(flags), '}');
}

// LibTorch's headers take so long to compile that its binding stays whole.
Strings add_units(const Library& library, const std::vector<PlannedOp>& ops, Files& files, Binding binding) {
  Strings units;
  Strings epilogues;
  for (const PlannedOp& planned : ops) {
    const Strings own = {epilogues.emplace_back(epilogue_header(*planned.op))};
    for (const KernelInstance& instance : planned.instances) {
      const Strings flags = {cat("-DOPFORGE_ONLY_VARIANT=", instance.variant), "-DOPFORGE_SM90_APART"};
      units.push_back(describe_unit(kernel_source(library, *planned.op), own, flags));
      if (!instance.on_tensor_cores) continue;
      const std::string part = cat(planned.op->name, "-sm90-", instance.variant, ".cu");
      const std::string epilogue =
          cat(library_namespace(library), "::", op_namespace(*planned.op), "::", instance.epilogue);
      files[part] = fill("sm90_part.cu", {{"library", library.name}, {"header", own[0]}, {"epilogue", epilogue}});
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
  const auto object = [](const std::map<std::string, std::string>& texts) {
    Strings entries;
    for (const auto& [key, text] : texts) entries.push_back(cat(quote(key), ": ", quote(text)));
    return cat('{', join(entries, ", "), '}');
  };
  return cat("{\"ops\": [", join(ops, ", "), "], \"units\": [", join(units, ", "), "], \"files\": ", object(files),
             ", \"derived_library\": ", quote(derived_library_of(library.name)),
             ", \"derived\": ", object(derived_ops_of(planned)), "}\n");
}

}  // namespace opforge::gen
