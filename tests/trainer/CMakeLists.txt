add_executable(trainer_test checkpoint_test.cc probe_test.cc schedule_test.cc)
target_link_libraries(trainer_test PRIVATE
    muster_trainer_tensors GTest::gtest_main nlohmann_json::nlohmann_json)
add_test(NAME trainer_test COMMAND trainer_test)

add_executable(trainer_inspect inspect.cc)
target_link_libraries(trainer_inspect PRIVATE muster_trainer_tensors)
