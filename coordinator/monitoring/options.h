#pragma once

#include <optional>
#include <string>

#include "common/config/daemon_flags.h"
#include "coordinator/web/http/post.h"

namespace muster {

struct WebhookOptions {
  std::optional<http::Url> url;
  std::string key;  // Empty: requests are not signed.
};

config::DaemonFlag WebhookFlag(WebhookOptions& options);
config::DaemonFlag WebhookKeyFlag(WebhookOptions& options);

}  // namespace muster
