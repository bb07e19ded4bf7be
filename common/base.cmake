# The libraries that need neither Protocol Buffers nor gRPC. The trainer's own build uses them too.
include_guard(GLOBAL)
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH MUSTER_ROOT)

# Adds the C++ files that match the patterns to `target`, so that a new file needs no line here.
# With RECURSE, subfolders count. Files whose paths match the regular expression EXCEPT do not.
function(muster_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 given RECURSE EXCEPT "")
  if(given_RECURSE)
    file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${given_UNPARSED_ARGUMENTS})
  else()
    file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${given_UNPARSED_ARGUMENTS})
  endif()
  if(given_EXCEPT)
    list(FILTER files EXCLUDE REGEX ${given_EXCEPT})
  endif()
  target_sources(${target} PRIVATE ${files})
endfunction()

function(muster_library target)
  add_library(${target} STATIC)
  muster_sources(${target} ${ARGN})
endfunction()

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(nlohmann_json 3.11 REQUIRED)
# By file, because few distributions ship a CMake package for it.
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

set(common ${MUSTER_ROOT}/common)
muster_library(muster_precision ${common}/precision/*.cc)
target_include_directories(muster_precision PUBLIC ${MUSTER_ROOT})
target_compile_features(muster_precision PUBLIC cxx_std_20)

muster_library(muster_base ${common}/text/*.cc ${common}/os/impersonation.cc ${common}/os/path_jail.cc ${common}/os/files.cc)
target_include_directories(muster_base SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(muster_base
    PUBLIC muster_precision absl::btree absl::flat_hash_map absl::flat_hash_set absl::statusor
        absl::str_format absl::time
    PRIVATE ICU::uc ${UTF8PROC_LIBRARY})

# With the model families, which the coordinator needs even where the trainer is not built.
muster_library(muster_training ${common}/training/*.cc ${MUSTER_ROOT}/trainer/models/*.cc)
target_link_libraries(muster_training PUBLIC muster_base nlohmann_json::nlohmann_json)
