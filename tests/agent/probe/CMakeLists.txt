muster_add_test(probe_test
    SOURCES confirmation_test.cc prober_test.cc verdicts_test.cc
    LIBRARIES muster_hardware)
