# deploy/package/cpp_sdk.py installs it.
muster_library(muster_sdk *.cc)
add_library(muster::client ALIAS muster_sdk)
muster_use_api(muster_sdk)
target_link_libraries(muster_sdk PUBLIC muster_common)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(MusterConfigVersion.cmake COMPATIBILITY SameMajorVersion)
