add_subdirectory(scheduler)

# Does no I/O.
muster_library(muster_coordinator_core RECURSE core/*.cc)
muster_use_api(muster_coordinator_core)
target_link_libraries(muster_coordinator_core PUBLIC muster_common muster_scheduler muster_training)

muster_library(muster_coordinator_store RECURSE blobs/*.cc store/*.cc EXCEPT ^blobs/retention/)
muster_use_api(muster_coordinator_store)
target_link_libraries(muster_coordinator_store
    PUBLIC muster_coordinator_core PRIVATE PostgreSQL::PostgreSQL SQLite3::SQLite3)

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
    muster_json_logs muster_users_proto muster_views gRPC::grpc++_reflection OpenSSL::SSL)
install(TARGETS muster-coordinator)
