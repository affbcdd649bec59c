# Compiles csrc/cpu/kernels once for each instruction set, each into a namespace of its own.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(all_isas baseline avx2 avx512)
  set(baseline_shape 16 16)
else()
  set(all_isas baseline)
  set(baseline_shape 16 32)
endif()
set(FASTLIN_ISAS "${all_isas}" CACHE STRING "Instruction sets to compile the kernels for")

# A shape is the bytes in a vector and the number of vector registers.
set(avx2_shape 32 16)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_shape 64 32)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
# For tests: AVX-512's tiles in portable code, so that a machine without it can run their logic.
set(wide_shape 64 32)

file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/cpu/kernels/*.cpp)
set_source_files_properties(${PROJECT_SOURCE_DIR}/csrc/cpu/kernels/blend.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
foreach(isa IN LISTS FASTLIN_ISAS)
  list(GET ${isa}_shape 0 bytes)
  list(GET ${isa}_shape 1 registers)
  add_library(fastlin_${isa} OBJECT ${kernel_sources})
  fastlin_configure(fastlin_${isa})
  target_compile_definitions(fastlin_${isa} PRIVATE
    FASTLIN_ISA=${isa} FASTLIN_VECTOR_BYTES=${bytes} FASTLIN_VECTOR_REGISTERS=${registers})
  # The kernels are vectorised and unrolled by hand; -O3 only makes them larger and slower to build.
  # Merged scalar accesses would stall on the narrower stores before them.
  target_compile_options(fastlin_${isa} PRIVATE
    ${${isa}_flags} $<$<CONFIG:Release>:-O2> -ffp-contract=fast -fno-math-errno
    -fno-tree-slp-vectorize)
  # Link-time optimisation would move code between instruction sets.
  set_target_properties(fastlin_${isa} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  target_sources(fastlin_core PRIVATE $<TARGET_OBJECTS:fastlin_${isa}>)
  string(TOUPPER ${isa} upper)
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/csrc/cpu/select.cpp APPEND
    PROPERTY COMPILE_DEFINITIONS FASTLIN_HAS_${upper})
endforeach()
