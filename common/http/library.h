// cpp-httplib, with the same settings wherever it is used. Without compression, no request can
// unpack to more than its length.
#pragma once

// A program that uses the SDK may have another release of the library.
#define httplib muster_httplib  // NOLINT(readability-identifier-naming)
#define CPPHTTPLIB_OPENSSL_SUPPORT
#define CPPHTTPLIB_LISTEN_BACKLOG 128
// An idle connection's thread wakes this often, to see whether the server has stopped.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 100000
#include <httplib.h>
