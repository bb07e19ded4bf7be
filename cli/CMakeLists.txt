# What needs no cluster to test.
muster_library(muster_cli_text parser/moment.cc terminal/*.cc views/*.cc)
muster_use_api(muster_cli_text)
target_link_libraries(muster_cli_text PUBLIC muster_common PRIVATE nlohmann_json::nlohmann_json)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS job.schema.json)
file(READ job.schema.json schema)
file(CONFIGURE OUTPUT generated/cli/job_schema.h @ONLY
    CONTENT "inline constexpr char kJobSchema[] = R\"schema(@schema@)schema\";\n")

add_executable(muster main.cc)
muster_sources(muster RECURSE connection.cc commands/*.cc job/*.cc local/*.cc parser/*.cc EXCEPT ^parser/moment)
target_include_directories(muster PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
muster_use_api(muster)
target_link_libraries(muster PUBLIC
    muster_cli_text muster_coordinator_core muster_hardware muster::client
    PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json muster_backup_proto muster_dashboard_proto muster_users_proto)
install(TARGETS muster)
