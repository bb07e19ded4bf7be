muster_add_test(discovery_test
    SOURCES capture_test.cc real_hardware_test.cc sysfs_test.cc tree_capture_test.cc
    LIBRARIES muster_discovery LibArchive::LibArchive)
set_source_files_properties(real_hardware_test.cc PROPERTIES
    COMPILE_DEFINITIONS MUSTER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
