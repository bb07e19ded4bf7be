find_package(GTest CONFIG REQUIRED)

# Optimising a test takes longer than running it.
add_compile_options(-Og)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64"
    AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13 AND NOT MUSTER_SANITIZE)
  # As at -O2, or the precompiled header is refused.
  add_compile_options(-munroll-only-small-loops -mvzeroupper)
endif()

function(muster_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES")
  add_executable(${name})
  muster_sources(${name} ${test_SOURCES})
  muster_use_api(${name})
  target_link_libraries(${name} PUBLIC ${test_LIBRARIES} GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

muster_add_test(agent_test SOURCES agent/*.cc LIBRARIES muster_agent_core)
muster_add_test(cli_test SOURCES cli/*.cc LIBRARIES muster_cli_text)
muster_add_test(common_test SOURCES common/*.cc LIBRARIES muster_common OpenSSL::Crypto yaml-cpp::yaml-cpp)
target_compile_definitions(common_test PRIVATE MUSTER_CASES_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/cases")
muster_add_test(coordinator_test SOURCES coordinator/*.cc LIBRARIES muster_coordinator_core)
muster_add_test(views_test SOURCES coordinator/views/*.cc LIBRARIES muster_views)
muster_add_test(faults_test SOURCES coordinator/faults/faults_test.cc LIBRARIES muster_coordinator_core)
target_compile_options(faults_test PRIVATE -O1)

find_program(PYTHON_FOR_TESTS python REQUIRED)
add_executable(store_test)
muster_sources(store_test coordinator/store/*.cc)
muster_use_api(store_test)
target_link_libraries(store_test PUBLIC muster_coordinator_store GTest::gmock_main)
add_test(NAME store_test COMMAND ${PYTHON_FOR_TESTS}
    ${CMAKE_CURRENT_SOURCE_DIR}/e2e/postgres_server.py $<TARGET_FILE:store_test>)

add_subdirectory(agent/discovery)
add_subdirectory(agent/probe)
add_subdirectory(common/requirements)
add_subdirectory(common/training)
add_subdirectory(coordinator/scheduler)
add_subdirectory(fakes)
add_subdirectory(trainer/data)
if(MUSTER_BUILD_TRAINER)
  add_subdirectory(trainer)
endif()
