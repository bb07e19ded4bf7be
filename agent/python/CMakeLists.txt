add_library(muster_python STATIC inspect.cc spawn_as.cc)
muster_use_api(muster_python)
target_link_libraries(muster_python PUBLIC muster_common PRIVATE muster_requirements)
