# Models' files and data. Nothing here needs LibTorch, so clients can check a job's input.
find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
# By file, because few distributions ship a CMake package for it.
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

muster_library(muster_dataset RECURSE *.cc EXCEPT ^preflight/)
target_include_directories(muster_dataset SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(muster_dataset
    PUBLIC muster_training
    PRIVATE CURL::libcurl OpenSSL::Crypto Threads::Threads ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})

add_executable(muster-preflight)
muster_sources(muster-preflight preflight/*.cc)
target_link_libraries(muster-preflight PRIVATE muster_dataset)
install(TARGETS muster-preflight)
