# Not by muster_add_test, which would link the API.
add_executable(scheduler_test)
muster_sources(scheduler_test *.cc)
target_link_libraries(scheduler_test PRIVATE muster_simulator GTest::gmock_main)
add_test(NAME scheduler_test COMMAND scheduler_test)
