// Daemons run in the background and without the tests' environment, so their reports go to files.
// NOLINTBEGIN(*-reserved-identifier,readability-identifier-naming): the runtimes look for these.
#define LOG_PATH "log_path='" REPORTS "/report'"

extern "C" {

const char* __asan_default_options() { return LOG_PATH ":handle_abort=1"; }
const char* __ubsan_default_options() { return LOG_PATH ":print_stacktrace=1"; }
const char* __tsan_default_options() { return LOG_PATH ":report_thread_leaks=0"; }

// What these libraries do among their own threads is ordered by atomics that TSan cannot see.
const char* __tsan_default_suppressions() {
  return "called_from_lib:libgrpc.so\n"
         "called_from_lib:libgrpc++.so\n"
         "called_from_lib:libgpr.so\n"
         "called_from_lib:libcrypto.so\n"
         "called_from_lib:libssl.so\n"
         "called_from_lib:libabsl_status.so\n"
         "race:google::protobuf::*::FlatAllocat\n"  // Descriptors, which are built on first use.
         "race:grpc::internal::CallOpSet<*>::FillOps\n"  // Calls that wait for a connection.
         "race:absl::*::Status::Unref\n"                 // The last of a status's owners frees it.
         "race:common/rpc/name_list.cc\n"       // Likewise for this engine, which never changes.
         "race_top:re2::LazyRE2::get\n"         // A thread that waits in Abseil's call_once.
         "race_top:std::ctype<char>::narrow\n"  // libstdc++ fills this cache with equal values.
         "race_top:include/google/protobuf/descriptor.h\n";
}
}
// NOLINTEND(*-reserved-identifier,readability-identifier-naming)
