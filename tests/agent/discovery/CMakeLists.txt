muster_add_test(discovery_test SOURCES *.cc LIBRARIES muster_discovery LibArchive::LibArchive)
set_source_files_properties(known_hardware_test.cc real_hardware_test.cc PROPERTIES
    COMPILE_DEFINITIONS MUSTER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
