# Not by muster_add_test, which would link the API.
add_executable(simulator_test simulator_test.cc)
target_link_libraries(simulator_test PRIVATE muster_simulator GTest::gmock_main)
add_test(NAME simulator_test COMMAND simulator_test)
