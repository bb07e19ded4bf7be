# What needs no cluster to test.
add_library(muster_cli_text STATIC
    csv.cc display.cc doctor_report.cc failure_views.cc moment.cc narrator.cc node_views.cc
    output_lines.cc plot.cc progress_bar.cc sharing_views.cc table.cc terminal.cc terminal_filter.cc
    views.cc)
muster_use_api(muster_cli_text)
target_link_libraries(muster_cli_text PUBLIC muster_common PRIVATE nlohmann_json::nlohmann_json)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS job.schema.json)
file(READ job.schema.json schema)
file(CONFIGURE OUTPUT generated/cli/job_schema.h @ONLY
    CONTENT "inline constexpr char kJobSchema[] = R\"schema(@schema@)schema\";\n")

add_executable(muster
    command_line.cc command_table.cc completion.cc doctor.cc exec.cc fetch.cc follow.cc
    interrupts.cc job_commands.cc job_input.cc local_cluster.cc local_gpus.cc local_runs.cc
    main.cc metrics.cc
    node_commands.cc parameters.cc private_run.cc secret_commands.cc sharing_commands.cc simulate.cc
    start_commands.cc terminal_mode.cc trainer_input.cc up.cc backup.cc dashboard.cc
    user_commands.cc)
target_include_directories(muster PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
muster_use_api(muster)
target_link_libraries(muster PUBLIC
    muster_cli_text muster_coordinator_core muster_hardware muster::client
    PRIVATE CLI11::CLI11 muster_backup_proto muster_dashboard_proto muster_users_proto)
install(TARGETS muster)
