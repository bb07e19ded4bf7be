add_subdirectory(requirements)

# What needs neither Protocol Buffers nor gRPC.
add_library(muster_base STATIC
    config/document.cc config/yaml.cc
    os/acting.cc os/fence.cc os/files.cc
    text/names.cc text/printable.cc text/units.cc text/utf16.cc text/variables.cc
    text/words.cc)
target_link_libraries(muster_base
    PUBLIC muster_precision absl::btree absl::flat_hash_map absl::flat_hash_set absl::statusor
        absl::str_format absl::time
    PRIVATE Iconv::Iconv yaml-cpp::yaml-cpp)

# precision/, training/ and dataset/ need neither gRPC nor Abseil, and are added by whoever uses them.
add_library(muster_common STATIC
    config/connection.cc config/daemon_flags.cc
    crypto/seal.cc
    devices/device.cc
    jobs/command_words.cc jobs/events.cc jobs/explanation.cc jobs/trainer_settings.cc
    os/daemon.cc os/host_lock.cc os/network.cc os/process.cc os/signals.cc
    rpc/channel.cc rpc/errors.cc rpc/name_list.cc
    version.cc)
muster_use_api(muster_common)
target_link_libraries(muster_common
    PUBLIC muster_base
    PRIVATE CLI11::CLI11 Iconv::Iconv nlohmann_json::nlohmann_json OpenSSL::Crypto yaml-cpp::yaml-cpp)
set_source_files_properties(version.cc PROPERTIES
    COMPILE_DEFINITIONS MUSTER_VERSION="${PROJECT_VERSION}" SKIP_PRECOMPILE_HEADERS ON)
add_subdirectory(files)

add_library(muster_json_logs STATIC os/json_logs.cc)
target_link_libraries(muster_json_logs PUBLIC muster_common PRIVATE nlohmann_json::nlohmann_json)
