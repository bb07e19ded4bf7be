add_subdirectory(hook)

# What the agent shares with the supervisor.
muster_library(muster_supervision
    supervisor/output.cc supervisor/process_tree.cc supervisor/protocol.cc supervisor/variables.cc)

# With no library to load, it starts in under a millisecond and runs in any container image.
add_executable(muster-supervisor)
muster_sources(muster-supervisor RECURSE supervisor/*.cc EXCEPT "/(output|process_tree|protocol|variables).cc")
file(READ supervisor/shell_rules.bash SHELL_RULES)
file(CONFIGURE OUTPUT shell_rules.inc CONTENT "R\"bash(@SHELL_RULES@)bash\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS supervisor/shell_rules.bash)
target_include_directories(muster-supervisor PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(muster-supervisor PRIVATE muster_supervision)
if(NOT MUSTER_SANITIZE)
  target_link_options(muster-supervisor PRIVATE -no-pie -static)
  set_target_properties(muster-supervisor PROPERTIES SKIP_BUILD_RPATH ON INSTALL_RPATH_USE_LINK_PATH OFF)
endif()

muster_library(muster_discovery RECURSE hardware/discovery/*.cc)
muster_use_api(muster_discovery)
target_link_libraries(muster_discovery
    PUBLIC muster_common
    PRIVATE LibArchive::LibArchive nlohmann_json::nlohmann_json pugixml::pugixml)

muster_library(muster_hardware hardware/*.cc hardware/probe/*.cc environment/python/*.cc)
muster_use_api(muster_hardware)
target_link_libraries(muster_hardware
    PUBLIC muster_common muster_requirements PRIVATE nlohmann_json::nlohmann_json)

add_executable(muster-survey)
muster_sources(muster-survey hardware/survey/*.cc)
muster_use_api(muster-survey)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)
target_include_directories(muster-survey SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
target_link_libraries(muster-survey PUBLIC
    muster_discovery muster_hardware ${HWLOC_LIBRARY} ${CMAKE_DL_LIBS})

muster_library(muster_agent_core RECURSE attempt/*.cc buckets/*.cc diagnosis/*.cc environment/*.cc storage/*.cc
    EXCEPT "^(buckets/program|environment/python)/")
muster_use_api(muster_agent_core)
target_link_libraries(muster_agent_core
    PUBLIC muster_buckets_proto muster_hardware muster_hook muster_supervision
    PRIVATE nlohmann_json::nlohmann_json re2::re2)

add_executable(muster-agent)
muster_sources(muster-agent *.cc uplink/*.cc)
muster_use_api(muster-agent)
target_link_libraries(muster-agent PUBLIC muster_agent_core muster_json_logs)

# Apart from the agent, which would else carry the AWS SDK and use it with its own rights.
add_executable(muster-s3)
muster_sources(muster-s3 buckets/program/*.cc)
target_link_libraries(muster-s3 PRIVATE
    muster_base muster_buckets_proto muster_s3 absl::random_random absl::synchronization)

install(TARGETS muster-agent muster-s3 muster-supervisor muster-survey)
