find_package(Catch2 QUIET PATHS "${PROJECT_SOURCE_DIR}/build/catch2/usr")
if(NOT Catch2_FOUND)
  include(FetchContent)
  FetchContent_Declare(Catch2 GIT_REPOSITORY https://github.com/catchorg/Catch2.git GIT_TAG v3.7.1 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(Catch2)
endif()
find_package(Threads REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS generator/*.cpp runtime/*.cpp)
add_executable(unit-tests main.cpp ${test_sources})
target_include_directories(unit-tests PRIVATE . "${PROJECT_SOURCE_DIR}/runtime")
target_compile_definitions(unit-tests PRIVATE "OPFORGE_ROOT=\"${PROJECT_SOURCE_DIR}\"")
target_compile_options(unit-tests PRIVATE -Wno-attributes)  # test types hold the runtime's hidden ones
target_link_libraries(unit-tests PRIVATE generator Catch2::Catch2 Threads::Threads)

add_test(NAME generator COMMAND unit-tests "[generator]")
add_test(NAME runtime COMMAND unit-tests "[runtime]")
