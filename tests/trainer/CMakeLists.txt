add_executable(trainer_test data_test.cc options_test.cc schedule_test.cc)
target_link_libraries(trainer_test PRIVATE muster_trainer_core GTest::gtest_main)
add_test(NAME trainer_test COMMAND trainer_test)
