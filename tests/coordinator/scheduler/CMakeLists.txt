# Not by muster_add_test, which would link the API.
add_executable(scheduler_test
    excess_test.cc invariants_test.cc neighbours_test.cc placement_test.cc sharing_test.cc
    users_test.cc)
target_link_libraries(scheduler_test PRIVATE muster_scheduler GTest::gmock_main)
add_test(NAME scheduler_test COMMAND scheduler_test)
