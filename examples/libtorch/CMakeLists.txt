#   opforge generate ops/mylib.op -o mylib
#   cmake -S examples/libtorch -B example -DMYLIB=$PWD/mylib -DCMAKE_PREFIX_PATH=<LibTorch> -DTORCH_CUDA_ARCH_LIST=9.0a
#   cmake --build example && example/call_gemm

cmake_minimum_required(VERSION 3.18)
project(call_gemm LANGUAGES CXX)

set(MYLIB "" CACHE PATH "The project that opforge generated from mylib.op")
find_package(Torch REQUIRED)
add_subdirectory("${MYLIB}" mylib)

add_executable(call_gemm call_gemm.cpp)
target_link_libraries(call_gemm PRIVATE mylib_ops ${TORCH_LIBRARIES})
