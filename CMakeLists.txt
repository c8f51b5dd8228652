cmake_minimum_required(VERSION 3.20)
project(opforge LANGUAGES CXX)

option(OPFORGE_TESTS "Build the C++ tests" OFF)
option(OPFORGE_FUZZ "Build the libFuzzer target, under ASan and UBSan; needs Clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O1")  # a run takes milliseconds, so building quickly matters more
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
if(OPFORGE_FUZZ)
  add_compile_options(-g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
     templates/*.in runtime/*.h runtime/*.cuh runtime/*.cpp python/opforge/_support/*.py)
list(JOIN embedded "|" embedded_argument)
add_custom_command(
  OUTPUT embedded.cpp
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DFILES=${embedded_argument}" -DOUTPUT=embedded.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
  DEPENDS ${embedded} cmake/embed.cmake
  COMMENT "Embedding templates and runtime"
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS generator/*/*.cpp)
add_library(generator STATIC ${sources} embedded.cpp)
target_include_directories(generator PUBLIC generator)

add_executable(opforge-gen generator/main.cpp)
target_link_libraries(opforge-gen PRIVATE generator)
install(TARGETS opforge-gen DESTINATION bin)

if(OPFORGE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(OPFORGE_FUZZ)
  add_executable(fuzz-generator tests/generator/fuzz/fuzz_generator.cpp)
  target_link_libraries(fuzz-generator PRIVATE generator -fsanitize=fuzzer)
endif()
