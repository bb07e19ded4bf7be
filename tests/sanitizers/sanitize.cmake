# Instruments every target that follows.
set(reports ${PROJECT_BINARY_DIR}/reports)
if(MUSTER_SANITIZE STREQUAL "address")
  # With the checks for null, GCC cannot compile Abseil's hash tables. A null access still crashes.
  set(flags -fsanitize=address,undefined -fno-sanitize-recover=all
      -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
  # Only when both are static do their reports go to one file.
  set(runtimes -static-libasan -static-libubsan)
elseif(MUSTER_SANITIZE STREQUAL "thread")
  set(flags -fsanitize=thread)
  set(runtimes -static-libtsan -rdynamic ${CMAKE_CURRENT_BINARY_DIR}/grpc_annotations.o
      ${CMAKE_CURRENT_BINARY_DIR}/mutex_annotations.o)
else()
  message(FATAL_ERROR "MUSTER_SANITIZE must be address or thread")
endif()

# Compiled now, so that every program can take them as link options.
foreach(name grpc_annotations mutex_annotations options)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/${name}.cc)
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
      ${CMAKE_CXX_COMPILER} -std=c++20 -O1 -fPIE "-DREPORTS=\"${reports}\""
      -c ${CMAKE_CURRENT_LIST_DIR}/${name}.cc -o ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
endforeach()

# Abseil, gRPC and Protocol Buffers are not instrumented, and their headers would change the layout
# of their types if they could tell that we are.
add_compile_options(${flags} -U__SANITIZE_ADDRESS__ -U__SANITIZE_THREAD__ -U__has_feature -w)
# Only in programs: the library that jobs preload must load into processes without a sanitizer.
set(for_programs ${runtimes} ${CMAKE_CURRENT_BINARY_DIR}/options.o)
add_link_options(${flags} "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${for_programs}>")

add_executable(canary ${CMAKE_CURRENT_LIST_DIR}/canary.cc)
