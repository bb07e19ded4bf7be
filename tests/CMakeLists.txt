find_package(GTest CONFIG REQUIRED)

add_subdirectory(fakes)
if(MUSTER_BUILD_TRAINER)
  add_subdirectory(trainer)
endif()
