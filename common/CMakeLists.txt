muster_library(muster_config config/document.cc config/yaml.cc devices/inventory.cc)
target_link_libraries(muster_config PUBLIC muster_base PRIVATE yaml-cpp::yaml-cpp)

muster_library(muster_requirements requirements/*.cc)
target_link_libraries(muster_requirements PUBLIC muster_base PRIVATE re2::re2)

muster_library(muster_common config/*.cc devices/*.cc files/*.cc files/direct/*.cc files/workdir/*.cc jobs/*.cc os/*.cc os/daemon/daemon.cc rpc/*.cc version.cc
    EXCEPT "^(config/(document|yaml)|devices/inventory|os/(files|impersonation|path_jail)).cc")
muster_use_api(muster_common)
target_link_libraries(muster_common
    PUBLIC muster_config
    PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json OpenSSL::SSL yaml-cpp::yaml-cpp)
# Not its CMake package, which would turn on every compression library that it was built with.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
set_source_files_properties(files/direct/signed_http.cc PROPERTIES
    COMPILE_OPTIONS "-idirafter;${HTTPLIB_INCLUDE_DIR}"
    SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(version.cc PROPERTIES
    COMPILE_DEFINITIONS MUSTER_VERSION="${PROJECT_VERSION}" SKIP_PRECOMPILE_HEADERS ON)

muster_library(muster_json_logs os/daemon/logs.cc)
target_link_libraries(muster_json_logs PUBLIC muster_common PRIVATE nlohmann_json::nlohmann_json)

# Only the programs that talk to S3 link it, since it costs start-up time and memory.
muster_library(muster_s3 s3/*.cc)
target_compile_options(muster_s3 PRIVATE -fPIC)  # For the coordinator's module.
target_link_libraries(muster_s3 PUBLIC absl::strings aws-cpp-sdk-s3 aws-cpp-sdk-core)
