find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL 3 REQUIRED)

add_library(muster_hub STATIC
    cache.cc download.cc environment.cc http.cc hub_source.cc model_source.cc)
target_link_libraries(muster_hub
    PUBLIC muster_training_options
    PRIVATE CURL::libcurl OpenSSL::Crypto)
