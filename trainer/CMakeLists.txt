# Builds as part of Muster, or alone: cmake -S trainer -B build/trainer -DCMAKE_PREFIX_PATH=LIBTORCH
cmake_minimum_required(VERSION 3.25)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build")
  project(muster_trainer LANGUAGES CXX)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
  add_compile_options(-Wall -Wextra)
endif()
if(NOT TARGET muster_precision)
  add_subdirectory(../common/precision common/precision)
endif()
if(NOT TARGET muster_training_options)
  add_subdirectory(../common/training common/training)
endif()

list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_SOURCE_DIR}/cmake)
find_package(LibTorch 2.10 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# Everything that needs no tensors: quick to compile and to test.
add_library(muster_trainer_core STATIC
  checkpoint.cc
  dataset.cc
  files.cc
  flags.cc
  launch.cc
  loss_scaler.cc
  probe.cc
  probe_rounds.cc
  reporter.cc
  schedule.cc
  text.cc
)
target_link_libraries(muster_trainer_core
  PUBLIC muster_precision muster_training_options
  PRIVATE nlohmann_json::nlohmann_json)

add_executable(muster-trainer
  adamw.cc
  device.cc
  gang.cc
  main.cc
  multiplier.cc
  safetensors.cc
  stop_signal.cc
  tiny_gpt.cc
  train.cc
)
target_link_libraries(muster-trainer PRIVATE
  muster_trainer_core LibTorch::LibTorch nlohmann_json::nlohmann_json)
if(NOT EXISTS ${LibTorch_INCLUDE_DIR}/gloo/context.h)
  target_include_directories(muster-trainer SYSTEM PRIVATE gloo_declarations)
endif()
if(LibTorch_CUDA)
  target_compile_definitions(muster-trainer PRIVATE MUSTER_CUDA)
endif()

# Spelled out, because CMake leaves out of the RPATH any folder that the compiler searches anyway.
cmake_path(GET LibTorch_CPU_LIBRARY PARENT_PATH libtorch_dir)
set_property(TARGET muster-trainer APPEND PROPERTY BUILD_RPATH ${libtorch_dir})
set_property(TARGET muster-trainer APPEND PROPERTY INSTALL_RPATH ${libtorch_dir})

install(TARGETS muster-trainer)
