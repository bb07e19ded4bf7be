add_library(muster_probe STATIC
    cache.cc confirmation.cc measure.cc prober.cc report.cc verdicts.cc)
muster_use_api(muster_probe)
target_link_libraries(muster_probe PUBLIC muster_common PRIVATE nlohmann_json::nlohmann_json)
