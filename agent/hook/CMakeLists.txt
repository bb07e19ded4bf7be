# _muster_hook/training is a link into the Python SDK, whose callbacks the hook uses.
file(GLOB_RECURSE files FOLLOW_SYMLINKS CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
add_custom_command(OUTPUT hook_files.cc
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} "-DFILES=${files}"
        -DOUTPUT=hook_files.cc -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS embed.cmake ${files} VERBATIM)
add_library(muster_hook STATIC hook.cc ${CMAKE_CURRENT_BINARY_DIR}/hook_files.cc)
muster_use_api(muster_hook)
target_link_libraries(muster_hook PUBLIC muster_common)
