# Requirements from end to end: their syntax, what agents report, and where jobs then go.
muster_add_test(requirements_test
    SOURCES inspect_test.cc placement_test.cc syntax_test.cc
    LIBRARIES muster_coordinator_core muster_hardware)
