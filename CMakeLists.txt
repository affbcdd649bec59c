cmake_minimum_required(VERSION 3.25)
project(fastlin LANGUAGES CXX)

option(FASTLIN_PYTHON "Build the Python extension" OFF)
option(FASTLIN_OPENMP "Use OpenMP where the compiler has it" ON)
option(FASTLIN_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# What every target of ours is compiled with. Operations name only the fields that they set.
function(fastlin_configure target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers -Wno-psabi>)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${FASTLIN_WERROR})
endfunction()

file(GLOB core_sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/cpu/*.cpp csrc/engine/*.cpp csrc/solve/*.cpp)
add_library(fastlin_core STATIC ${core_sources})
add_library(fastlin::core ALIAS fastlin_core)
fastlin_configure(fastlin_core)

find_package(Threads REQUIRED)
target_link_libraries(fastlin_core PRIVATE Threads::Threads)
if(FASTLIN_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(fastlin_core PRIVATE OpenMP::OpenMP_CXX)
  endif()
endif()

include(cmake/instruction_sets.cmake)
include(cmake/library.cmake)

if(FASTLIN_PYTHON)
  include(cmake/python.cmake)
endif()
include(cmake/cuda.cmake)
