find_package(nlohmann_json 3.11 REQUIRED)

add_library(muster_training_options STATIC
    defaults.cc fields.cc flags.cc json.cc memory_estimate.cc memory_plan.cc
    model_config.cc open_file.cc option_checks.cc options.cc rope.cc strings.cc trust.cc)
target_link_libraries(muster_training_options
    PUBLIC muster_precision
    PRIVATE nlohmann_json::nlohmann_json)
