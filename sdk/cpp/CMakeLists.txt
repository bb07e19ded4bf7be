muster_library(muster_sdk *.cc)
add_library(muster::client ALIAS muster_sdk)
muster_use_api(muster_sdk)
target_include_directories(muster_sdk PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_features(muster_sdk PUBLIC cxx_std_20)
target_link_libraries(muster_sdk PUBLIC muster_common)
set_target_properties(muster_sdk PROPERTIES EXPORT_NAME client)

# What follows is the package that find_package(Muster) finds.
include(CMakePackageConfigHelpers)
set(package_folder lib/cmake/Muster)
set(libraries muster_sdk muster_base muster_common muster_config muster_precision muster_proto)

# These folders are in the checkout, so an installed library must not name them.
foreach(library IN LISTS libraries)
  foreach(property INTERFACE_INCLUDE_DIRECTORIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
    get_target_property(folders ${library} ${property})
    if(folders)
      set_property(TARGET ${library} PROPERTY ${property} "$<BUILD_INTERFACE:${folders}>")
    endif()
  endforeach()
endforeach()
install(TARGETS ${libraries} EXPORT Muster
    ARCHIVE DESTINATION lib COMPONENT sdk
    INCLUDES DESTINATION include)
install(EXPORT Muster NAMESPACE muster:: FILE MusterTargets.cmake
    DESTINATION ${package_folder} COMPONENT sdk)

configure_file(MusterConfig.cmake.in MusterConfig.cmake @ONLY)
write_basic_package_version_file(MusterConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES
    ${CMAKE_CURRENT_BINARY_DIR}/MusterConfig.cmake
    ${CMAKE_CURRENT_BINARY_DIR}/MusterConfigVersion.cmake
    DESTINATION ${package_folder} COMPONENT sdk)

configure_file(install_headers.cmake.in install_headers.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install_headers.cmake COMPONENT sdk)
install(DIRECTORY ${PROJECT_BINARY_DIR}/proto/generated/muster/v1
    DESTINATION include/muster COMPONENT sdk FILES_MATCHING PATTERN *.h)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/muster/v1 DESTINATION include/muster COMPONENT sdk)
