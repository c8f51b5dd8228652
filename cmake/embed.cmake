# Writes OUTPUT, a C++ file that holds each of FILES (paths from ROOT, separated by |) as a raw string.
string(REPLACE "|" ";" FILES "${FILES}")
file(WRITE "${OUTPUT}" "#include \"emit/embedded.h\"\n\nnamespace opforge::gen {\n\n")
file(APPEND "${OUTPUT}" "std::span<const EmbeddedFile> embedded_files() {\n  static constexpr EmbeddedFile kFiles[] = {\n")
foreach(path IN LISTS FILES)
  file(READ "${ROOT}/${path}" text)
  file(APPEND "${OUTPUT}" "      {\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(APPEND "${OUTPUT}" "  };\n  return kFiles;\n}\n\n}  // namespace opforge::gen\n")
