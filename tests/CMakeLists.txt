find_package(GTest CONFIG REQUIRED)

if(MUSTER_BUILD_TRAINER)
  add_subdirectory(trainer)
endif()
