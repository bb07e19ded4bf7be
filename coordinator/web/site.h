// Decides which requests reach a route: none for a strange host name, and none from another site.
#pragma once

#include <string>

#include "coordinator/web/routes.h"

namespace muster {

bool IsLoopbackHost(const std::string& host);

// For every response.
http::Headers ProtectiveHeaders();

http::Response AnswerRequest(const SiteContext& site, const http::Request& request);

}  // namespace muster
