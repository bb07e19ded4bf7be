cmake_minimum_required(VERSION 3.25)
project(Muster VERSION 0.2.0 LANGUAGES C CXX)

option(MUSTER_BUILD_TRAINER "Build muster-trainer, which needs LibTorch" ON)
option(MUSTER_BUILD_TESTS "Build the tests and benchmarks, which need GoogleTest" ON)
# Most of a file's compile time goes to library templates, which files compiled together share.
option(CMAKE_UNITY_BUILD "Compile each target's files in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(MUSTER_SANITIZE "" CACHE STRING "`address` (with UBSan) or `thread`")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# The same for libraries and programs, so that they can share one precompiled header.
add_compile_options(-fPIE -Wall -Wextra -Wno-missing-field-initializers)
add_link_options("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-pie>")
include_directories(${PROJECT_SOURCE_DIR})
if(MUSTER_SANITIZE)
  include(tests/sanitizers/sanitize.cmake)
endif()

include(common/base.cmake)
add_subdirectory(trainer/data)
# Before gRPC is looked for, so that LibTorch's CMake files cannot meet our Protocol Buffers.
if(MUSTER_BUILD_TRAINER)
  add_subdirectory(trainer)
endif()

find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PostgreSQL 14 REQUIRED)
find_package(SQLite3 REQUIRED)
if(NOT TARGET SQLite3::SQLite3)  # Its name since CMake 4.3.
  add_library(SQLite3::SQLite3 ALIAS SQLite::SQLite3)
endif()
find_package(yaml-cpp CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(pugixml CONFIG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(AWSSDK CONFIG REQUIRED COMPONENTS s3)

add_subdirectory(proto)

# Links `target` to the API and gives it the precompiled gRPC, Abseil and API headers.
function(muster_use_api target)
  target_link_libraries(${target} PUBLIC muster_proto)
  target_precompile_headers(${target} REUSE_FROM muster_api_headers)
endfunction()

add_subdirectory(common)
add_subdirectory(coordinator)
add_subdirectory(agent)
add_subdirectory(sdk/cpp)
add_subdirectory(cli)
add_subdirectory(deploy/marker)

if(MUSTER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
