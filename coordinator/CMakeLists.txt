add_subdirectory(scheduler)

# Does no I/O.
muster_library(muster_coordinator_core RECURSE core/*.cc)
muster_use_api(muster_coordinator_core)
target_link_libraries(muster_coordinator_core PUBLIC muster_common muster_scheduler muster_training)

muster_library(muster_coordinator_store RECURSE blobs/*.cc store/*.cc EXCEPT "^blobs/(retention|s3/module)/")
muster_use_api(muster_coordinator_store)
target_link_libraries(muster_coordinator_store
    PUBLIC muster_coordinator_core PRIVATE PostgreSQL::PostgreSQL SQLite3::SQLite3)

# The coordinator loads it for --blob-store, so that no other needs the AWS SDK.
add_library(muster-s3-store MODULE blobs/s3/module/aws_bucket.cc)
set_target_properties(muster-s3-store PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_compile_options(muster-s3-store PRIVATE -fPIC)
target_link_libraries(muster-s3-store PRIVATE muster_s3 absl::statusor absl::time)
install(TARGETS muster-s3-store LIBRARY DESTINATION bin)

muster_library(muster_views views/*.cc)
muster_use_api(muster_views)
target_link_libraries(muster_views PUBLIC muster_common)

add_subdirectory(web)

find_package(prometheus-cpp CONFIG REQUIRED)
muster_library(muster_monitoring monitoring/*.cc)
muster_use_api(muster_monitoring)
target_link_libraries(muster_monitoring
    PUBLIC muster_coordinator_core muster_dashboard_proto muster_http
    PRIVATE OpenSSL::Crypto prometheus-cpp::core)

add_executable(muster-coordinator main.cc)
muster_sources(muster-coordinator RECURSE blobs/retention/*.cc engine/*.cc security/*.cc services/*.cc)
muster_use_api(muster-coordinator)
target_link_libraries(muster-coordinator PUBLIC
    muster_backup_proto muster_coordinator_store muster_dashboard muster_health_descriptor
    muster_json_logs muster_users_proto muster_views gRPC::grpc++_reflection OpenSSL::SSL re2::re2)
add_dependencies(muster-coordinator muster-s3-store)
install(TARGETS muster-coordinator)
