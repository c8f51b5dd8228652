// Puts emitted text together: templates, and lines folded to a readable width.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace opforge::gen {

using Fields = std::map<std::string, std::string, std::less<>>;

// Replaces each {{field}}. One that stands alone on its line indents every line of its value, and takes the
// line with it when empty. Values are never searched for further fields.
std::string substitute(std::string_view pattern, const Fields& fields);

// The same, on a file of templates/.
std::string fill(std::string_view template_name, const Fields& fields);

// Breaks a line that would pass the margin when set `indent` columns in, at its shallowest commas and operators.
// Each further line starts with `continuation`.
std::string fold(const std::string& line, size_t indent, std::string_view continuation = "    ");

}  // namespace opforge::gen
