set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# protoc gives every message file the same private names, so only the services are batched.
set(CMAKE_UNITY_BUILD OFF)

set(service_protos
    muster/v1/agent_service.proto muster/v1/files.proto muster/v1/job_service.proto
    muster/v1/nodes.proto muster/v1/secrets.proto muster/v1/sharing.proto)
add_library(muster_proto STATIC
    muster/store/v1/agent_state.proto muster/store/v1/records.proto muster/v1/errors.proto
    muster/v1/exec.proto muster/v1/job.proto muster/v1/job_key.proto muster/v1/views.proto ${service_protos})
protobuf_generate(TARGET muster_proto IMPORT_DIRS . PROTOC_OUT_DIR ${generated})
protobuf_generate(TARGET muster_proto IMPORT_DIRS . PROTOC_OUT_DIR ${generated}
    PROTOS ${service_protos} LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
    PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
target_include_directories(muster_proto SYSTEM PUBLIC ${generated})
target_compile_options(muster_proto PRIVATE -w)
get_target_property(services muster_proto SOURCES)
list(FILTER services INCLUDE REGEX "\\.grpc\\.pb\\.cc$")
set_source_files_properties(${services} PROPERTIES UNITY_GROUP services)
set_target_properties(muster_proto PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_link_libraries(muster_proto PUBLIC
    gRPC::grpc++ protobuf::libprotobuf absl::btree absl::flat_hash_map absl::flat_hash_set
    absl::log absl::log_initialize absl::check absl::random_random absl::statusor absl::str_format
    absl::synchronization absl::time)

# Apart from the rest, since few files use them and the SDKs do not.
foreach(name backup dashboard users)
  set(library muster_${name}_proto)
  add_library(${library} STATIC muster/v1/${name}.proto)
  protobuf_generate(TARGET ${library} IMPORT_DIRS . PROTOC_OUT_DIR ${generated})
  protobuf_generate(TARGET ${library} IMPORT_DIRS . PROTOC_OUT_DIR ${generated}
      PROTOS muster/v1/${name}.proto LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
      PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
  target_compile_options(${library} PRIVATE -w)
  target_link_libraries(${library} PUBLIC muster_proto)
  set_target_properties(${library} PROPERTIES UNITY_BUILD ON)
endforeach()

# For muster-s3 too, which has no use for gRPC.
add_library(muster_buckets_proto STATIC muster/store/v1/buckets.proto)
protobuf_generate(TARGET muster_buckets_proto IMPORT_DIRS . PROTOC_OUT_DIR ${generated})
target_include_directories(muster_buckets_proto SYSTEM PUBLIC ${generated})
target_compile_options(muster_buckets_proto PRIVATE -w)
target_link_libraries(muster_buckets_proto PUBLIC protobuf::libprotobuf)

# An object library: nothing refers to it, so a linker would drop it from an archive.
add_library(muster_health_descriptor OBJECT grpc/health/v1/health.proto)
protobuf_generate(TARGET muster_health_descriptor IMPORT_DIRS . PROTOC_OUT_DIR ${generated})
target_compile_options(muster_health_descriptor PRIVATE -w)
target_link_libraries(muster_health_descriptor PUBLIC muster_proto)

# Parsing these takes longer than compiling any file that uses them.
file(CONFIGURE OUTPUT ${generated}/api_headers.cc CONTENT "")
add_library(muster_api_headers OBJECT ${generated}/api_headers.cc)
target_link_libraries(muster_api_headers PUBLIC muster_proto)
target_precompile_headers(muster_api_headers PRIVATE
    <filesystem> <thread> <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
    <absl/log/log.h> <absl/status/statusor.h> <absl/strings/str_format.h> <absl/strings/str_join.h>
    <absl/strings/str_split.h> <grpcpp/grpcpp.h> <muster/store/v1/records.pb.h>
    <muster/v1/agent_service.grpc.pb.h> <muster/v1/files.grpc.pb.h>
    <muster/v1/job_service.grpc.pb.h> <muster/v1/nodes.grpc.pb.h> <muster/v1/secrets.grpc.pb.h>)
