# Needs neither Protocol Buffers nor gRPC.
muster_library(muster_scheduler RECURSE *.cc EXCEPT ^simulator/)
target_link_libraries(muster_scheduler PUBLIC muster_config muster_requirements)

muster_library(muster_simulator simulator/*.cc EXCEPT main.cc)
target_link_libraries(muster_simulator
    PUBLIC muster_scheduler PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(muster-simulate simulator/main.cc)
target_link_libraries(muster-simulate PRIVATE muster_simulator)
install(TARGETS muster-simulate)
