add_executable(training-driver driver.cc)
target_link_libraries(training-driver PRIVATE muster_dataset)
