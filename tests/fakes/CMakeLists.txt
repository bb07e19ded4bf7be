list(TRANSFORM CMAKE_PREFIX_PATH APPEND /targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include
    OUTPUT_VARIABLE conda_include_dirs)
find_path(NVML_INCLUDE_DIR nvml.h HINTS ${conda_include_dirs} /usr/local/cuda/include)
if(NOT NVML_INCLUDE_DIR)
  message(WARNING "nvml.h was not found, so the tests that use a stand-in for NVML will fail")
  return()
endif()

add_library(fake_nvml SHARED nvml.cc)
target_include_directories(fake_nvml SYSTEM PRIVATE ${NVML_INCLUDE_DIR})
target_link_libraries(fake_nvml PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(fake_nvml PRIVATE -fPIC)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
