# Every process of a job loads this. It names no library, so that it fits any container image.
add_library(muster_preload MODULE preload/masks.cc preload/python.cc preload/renames.cc
    preload/standby.cc)
target_compile_options(muster_preload PRIVATE -fPIC -fvisibility=hidden -fno-exceptions
    -fno-sanitize=all -fno-stack-protector -U_FORTIFY_SOURCE)
target_link_options(muster_preload PRIVATE -nostdlib -fno-sanitize=all -s LINKER:--as-needed)
set_target_properties(muster_preload PROPERTIES SKIP_BUILD_RPATH ON
    PREFIX "" OUTPUT_NAME preload)

# _muster_hook/training is a link into the Python SDK, whose callbacks the hook uses.
file(GLOB_RECURSE files FOLLOW_SYMLINKS CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
add_custom_command(OUTPUT hook_files.cc
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} "-DFILES=${files}"
        -DPRELOAD=$<TARGET_FILE:muster_preload> -DOUTPUT=hook_files.cc
        -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS embed.cmake muster_preload ${files} VERBATIM)
add_library(muster_hook STATIC hook.cc ${CMAKE_CURRENT_BINARY_DIR}/hook_files.cc)
muster_use_api(muster_hook)
target_link_libraries(muster_hook PUBLIC muster_common)
