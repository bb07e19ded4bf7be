add_library(muster_precision STATIC cpu.cc precision.cc rules.cc)
target_include_directories(muster_precision PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_compile_features(muster_precision PUBLIC cxx_std_20)
