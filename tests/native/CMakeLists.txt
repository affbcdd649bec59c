# The CPU kernels against naive references, with no Python, so that they can run under sanitizers
# and emulators:
#   cmake -S tests/native -B build/native -G Ninja && ninja -C build/native && build/native/native_tests
cmake_minimum_required(VERSION 3.25)
project(fastlin_native_tests LANGUAGES CXX)

set(FASTLIN_CUDA OFF CACHE STRING "")
add_subdirectory(../.. fastlin)

option(KERNELS_ONLY "Leave out the layers above the engine, which are not tested here" OFF)
if(KERNELS_ONLY)
  get_target_property(sources fastlin_core SOURCES)
  set(engine ${sources})
  list(FILTER engine INCLUDE REGEX "/csrc/engine/(backprop|engine|shard|sharded_descent|step).cpp")
  list(FILTER sources EXCLUDE REGEX "/csrc/(ops|engine|solve)/")
  set_property(TARGET fastlin_core PROPERTY SOURCES ${sources} ${engine})
endif()

add_executable(native_tests
  arrays.cpp main.cpp reference.cpp test_blend.cpp test_losses.cpp test_operations.cpp
  test_passes.cpp test_team.cpp tests.cpp)
target_include_directories(native_tests PRIVATE ../../csrc)
target_compile_features(native_tests PRIVATE cxx_std_20)
target_compile_options(native_tests PRIVATE -O1 -Wall -Wextra -Wno-missing-field-initializers)
set_target_properties(native_tests PROPERTIES COMPILE_WARNING_AS_ERROR ${FASTLIN_WERROR})
target_link_libraries(native_tests PRIVATE fastlin::core)
