add_executable(training_test memory_plan_test.cc options_test.cc)
target_link_libraries(training_test PRIVATE muster_training GTest::gtest_main)
add_test(NAME training_test COMMAND training_test)
