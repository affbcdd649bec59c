# The CUDA back end: the static library fastlin_cuda, and for Python the module fastlin._cuda. It
# holds the CUDA runtime, and finds the driver only when it is first used.

# Each setting may also come from the environment, which is how pip passes it on.
function(fastlin_setting name default)
  if(DEFINED ENV{${name}} AND NOT DEFINED ${name})
    set(${name} "$ENV{${name}}" PARENT_SCOPE)
  elseif(NOT DEFINED ${name})
    set(${name} "${default}" PARENT_SCOPE)
  endif()
endfunction()

if(FASTLIN_PYTHON)
  fastlin_setting(FASTLIN_CUDA AUTO)
else()
  fastlin_setting(FASTLIN_CUDA OFF)
endif()
# sm_86 code also runs on sm_89; sm_80 code would too, but is not scheduled for their doubled float32
# rate. The driver compiles the PTX of 90 for anything newer.
fastlin_setting(FASTLIN_CUDA_ARCHITECTURES "75-real;80-real;86-real;90")

if(NOT FASTLIN_CUDA MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "FASTLIN_CUDA must be AUTO, ON or OFF, not '${FASTLIN_CUDA}'")
elseif(FASTLIN_CUDA STREQUAL "OFF")
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES 75) # for CMake's own checks, which even an old nvcc should pass
if(FASTLIN_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "No working nvcc was found: building without CUDA")
    return()
  endif()
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  if(FASTLIN_CUDA STREQUAL "ON")
    message(FATAL_ERROR "fastlin needs CUDA 12 or newer, not ${CMAKE_CUDA_COMPILER_VERSION}")
  endif()
  message(WARNING "CUDA ${CMAKE_CUDA_COMPILER_VERSION} is older than 12: building without CUDA")
  return()
endif()

# CMake before 3.25.2 does not know nvcc's flag for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

file(GLOB cuda_sources CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/csrc/cuda/*.cpp ${PROJECT_SOURCE_DIR}/csrc/cuda/kernels/*.cu)
add_library(fastlin_cuda STATIC ${cuda_sources})
fastlin_configure(fastlin_cuda)
target_include_directories(fastlin_cuda SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(fastlin_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
set_target_properties(fastlin_cuda PROPERTIES
  CUDA_ARCHITECTURES "${FASTLIN_CUDA_ARCHITECTURES}" CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)

if(FASTLIN_PYTHON)
  Python_add_library(_cuda MODULE WITH_SOABI
    ${PROJECT_SOURCE_DIR}/csrc/bindings/cuda/module.cpp ${PROJECT_SOURCE_DIR}/csrc/core/device.cpp)
  fastlin_configure(_cuda)
  target_link_libraries(_cuda PRIVATE fastlin_cuda)
  # PyTorch and CuPy bring runtimes of their own, whose symbols must not mix with ours.
  target_link_options(_cuda PRIVATE LINKER:--exclude-libs,ALL)
  install(TARGETS _cuda DESTINATION fastlin COMPONENT python)
endif()
