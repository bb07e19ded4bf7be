# What needs no cluster to test.
add_library(muster_cli_text STATIC
    doctor_report.cc node_views.cc output_lines.cc progress_bar.cc table.cc terminal.cc views.cc)
muster_use_api(muster_cli_text)
target_link_libraries(muster_cli_text PUBLIC muster_common PRIVATE nlohmann_json::nlohmann_json)

add_executable(muster
    command_line.cc display.cc doctor.cc fetch.cc follow.cc interrupts.cc job_commands.cc
    job_input.cc local_cluster.cc local_gpus.cc main.cc node_commands.cc private_run.cc
    start_commands.cc up.cc)
muster_use_api(muster)
target_link_libraries(muster PUBLIC
    muster_cli_text muster_coordinator_core muster_hardware muster::sdk
    PRIVATE CLI11::CLI11)
install(TARGETS muster)
