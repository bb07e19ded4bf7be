# Builds as part of Muster, or alone: cmake -S trainer -B build/trainer -DCMAKE_PREFIX_PATH=LIBTORCH
cmake_minimum_required(VERSION 3.25)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build")
  project(muster_trainer LANGUAGES CXX)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
  include(../common/base.cmake)
  add_subdirectory(data)
endif()

list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_SOURCE_DIR}/cmake)
find_package(LibTorch 2.10 REQUIRED)

muster_library(muster_trainer_tensors RECURSE *.cc EXCEPT "^(data/|models/[^/]+$|kernels/cpu/fused.cc|main.cc)")
target_link_libraries(muster_trainer_tensors PUBLIC muster_dataset LibTorch::LibTorch)
target_precompile_headers(muster_trainer_tensors PRIVATE <ATen/core/Tensor.h> <ATen/ops/zeros.h>)
if(NOT EXISTS ${LibTorch_INCLUDE_DIR}/gloo/context.h)
  target_include_directories(muster_trainer_tensors SYSTEM PRIVATE distributed/gloo_declarations)
endif()
if(LibTorch_CUDA)
  target_compile_definitions(muster_trainer_tensors PRIVATE MUSTER_CUDA)
endif()

# The fused loops, once for each instruction set that LibTorch itself chooses between.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma)
  set(avx512_flags ${avx2_flags}
    -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
  foreach(isa avx2 avx512)
    add_library(muster_fused_${isa} OBJECT kernels/cpu/fused.cc)
    target_include_directories(muster_fused_${isa} PRIVATE ..)
    target_compile_features(muster_fused_${isa} PRIVATE cxx_std_20)
    target_compile_definitions(muster_fused_${isa} PRIVATE MUSTER_ISA=${isa})
    target_compile_options(muster_fused_${isa} PRIVATE ${${isa}_flags}
      -O3 -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math)
    target_link_libraries(muster_trainer_tensors PRIVATE muster_fused_${isa})
  endforeach()
  target_compile_definitions(muster_trainer_tensors PRIVATE MUSTER_FUSED_KERNELS)
endif()

add_executable(muster-trainer main.cc)
target_link_libraries(muster-trainer PRIVATE muster_trainer_tensors)
# From the file, since this folder also builds alone.
file(STRINGS ../CMakeLists.txt muster_project REGEX "^project\\(Muster ")
string(REGEX MATCH "[0-9.]+" muster_version "${muster_project}")
target_compile_definitions(muster-trainer PRIVATE MUSTER_VERSION="${muster_version}")

# Spelled out, because CMake leaves out of the RPATH any folder that the compiler searches anyway.
cmake_path(GET LibTorch_CPU_LIBRARY PARENT_PATH libtorch_dir)
set_property(TARGET muster-trainer APPEND PROPERTY BUILD_RPATH ${libtorch_dir})
set_property(TARGET muster-trainer APPEND PROPERTY INSTALL_RPATH ${libtorch_dir})

install(TARGETS muster-trainer)
