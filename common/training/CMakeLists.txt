add_library(muster_training_options STATIC options.cc)
target_include_directories(muster_training_options PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_compile_features(muster_training_options PUBLIC cxx_std_20)
