add_subdirectory(accounts)
add_subdirectory(discovery)
add_subdirectory(hook)
add_subdirectory(probe)
add_subdirectory(python)

add_library(muster_supervision STATIC
    supervisor/output.cc supervisor/process_tree.cc supervisor/protocol.cc supervisor/variables.cc)

# With no library to load, it starts in under a millisecond and runs in any container image.
add_executable(muster-supervisor
    supervisor/background.cc supervisor/children.cc supervisor/confinement.cc
    supervisor/folder_watch.cc supervisor/landlock.cc supervisor/main.cc supervisor/mounts.cc
    supervisor/process_facts.cc supervisor/shell.cc supervisor/shutdown.cc)
file(READ supervisor/shell_rules.bash SHELL_RULES)
file(CONFIGURE OUTPUT shell_rules.inc CONTENT "R\"bash(@SHELL_RULES@)bash\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS supervisor/shell_rules.bash)
target_include_directories(muster-supervisor PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(muster-supervisor PRIVATE muster_supervision)
if(NOT MUSTER_SANITIZE)
  target_link_options(muster-supervisor PRIVATE -no-pie -static)
  set_target_properties(muster-supervisor PROPERTIES SKIP_BUILD_RPATH ON INSTALL_RPATH_USE_LINK_PATH OFF)
endif()

add_library(muster_hardware STATIC
    hardware/faults.cc hardware/host.cc hardware/inventory.cc hardware/masks.cc hardware/monitor.cc
    hardware/offer.cc hardware/survey_process.cc hardware/trainer_reach.cc)
muster_use_api(muster_hardware)
target_link_libraries(muster_hardware PUBLIC muster_common muster_probe muster_python muster_requirements)

add_executable(muster-survey
    survey/main.cc survey/nvidia.cc survey/nvidia_card.cc survey/nvml.cc survey/numa.cc)
muster_use_api(muster-survey)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)
target_include_directories(muster-survey SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
target_link_libraries(muster-survey PUBLIC
    muster_discovery muster_hardware ${HWLOC_LIBRARY} ${CMAKE_DL_LIBS})

add_library(muster_agent_core STATIC
    attempt/folder.cc attempt/event_masking.cc attempt/events.cc
    attempt/file_watcher.cc attempt/files.cc attempt/follower.cc attempt/given_secrets.cc
    attempt/hook_variables.cc attempt/hook_watch.cc attempt/launch_plan.cc
    attempt/leftovers.cc attempt/log_shipper.cc attempt/preparation.cc attempt/reservation.cc
    attempt/idle_warning.cc attempt/runner.cc attempt/supervised.cc
    attempt/supervisor_process.cc attempt/wrapper.cc
    diagnosis/examination.cc diagnosis/hang_judge.cc diagnosis/known_errors.cc
    diagnosis/last_words.cc diagnosis/output_tail.cc diagnosis/processes.cc diagnosis/root_cause.cc
    diagnosis/line_prefixes.cc diagnosis/vital_signs.cc
    environment/cgroups.cc environment/container.cc environment/container_access.cc
    environment/inherited.cc environment/setup.cc environment/temporary_folder.cc
    environment/image_pull.cc environment/unpinned.cc)
muster_use_api(muster_agent_core)
target_link_libraries(muster_agent_core
    PUBLIC muster_accounts muster_hardware muster_hook muster_supervision
    PRIVATE nlohmann_json::nlohmann_json re2::re2)

add_subdirectory(confinement)
add_subdirectory(resources)
add_subdirectory(snapshot)
add_subdirectory(storage)

add_executable(muster-agent
    attempts.cc flags.cc footprint.cc identity.cc main.cc requests.cc shutdown.cc uplink.cc)
muster_use_api(muster-agent)
target_link_libraries(muster-agent PUBLIC muster_agent_core muster_json_logs)

install(TARGETS muster-agent muster-supervisor muster-survey)
