add_library(muster_requirements STATIC
    architecture.cc marker.cc model_pattern.cc requirement.cc specifier.cc version.cc)
target_link_libraries(muster_requirements PUBLIC muster_base)
