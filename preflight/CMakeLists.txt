add_executable(muster-preflight main.cc preflight.cc)
target_link_libraries(muster-preflight PRIVATE muster_dataset)
install(TARGETS muster-preflight)
