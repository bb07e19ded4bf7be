file(GLOB assets CONFIGURE_DEPENDS assets/*)
add_custom_command(OUTPUT assets.cc
    COMMAND ${CMAKE_COMMAND} "-DFILES=${assets}" -DOUTPUT=assets.cc
        -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS embed.cmake ${assets} VERBATIM)
# Apart, so that a change to a page compiles nothing else.
add_library(muster_dashboard_assets STATIC ${CMAKE_CURRENT_BINARY_DIR}/assets.cc)

muster_library(muster_http http/*.cc)
target_include_directories(muster_http SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(muster_http PUBLIC muster_common PRIVATE OpenSSL::SSL)

muster_library(muster_dashboard *.cc)
muster_use_api(muster_dashboard)
target_link_libraries(muster_dashboard
    PUBLIC muster_monitoring PRIVATE muster_dashboard_assets muster_users_proto)
