#include "coordinator/web/http/server.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "common/http/library.h"

namespace muster::http {
namespace {

constexpr int kMaxConnections = 256;
constexpr absl::Duration kPatienceAtStop = absl::Milliseconds(500);

// The library's pool can leave a new connection waiting until an idle one times out.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    const absl::MutexLock lock(mutex_);
    if (open_ == kMaxConnections) return false;
    try {
      std::thread([this, serve = std::move(serve)] {
        serve();
        OPENSSL_thread_stop();  // Or it would race with the process's exit.
        const absl::MutexLock lock(mutex_);
        --open_;
      }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++open_;
    return true;
  }

  void shutdown() override {
    const auto is_idle = [this] { return open_ == 0; };
    const absl::MutexLock lock(mutex_, absl::Condition(&is_idle));
  }

 private:
  absl::Mutex mutex_;
  int open_ = 0;
};

bool UseKeyPair(SSL* connection, const KeyPair& pair) {
  const auto source = [](const std::string& pem) {
    return std::unique_ptr<BIO, decltype(&BIO_free)>(
        BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  };
  pem_password_cb* const no_password = [](char*, int, int, void*) { return 0; };
  const auto certificates = source(pair.certificate);
  bool ok = SSL_clear_chain_certs(connection) == 1;
  bool is_first = true;
  while (X509* next = PEM_read_bio_X509(certificates.get(), nullptr, no_password, nullptr)) {
    ok = ok && (std::exchange(is_first, false) ? SSL_use_certificate(connection, next)
                                               : SSL_add1_chain_cert(connection, next)) == 1;
    X509_free(next);
  }
  ERR_clear_error();  // The end of the text counts as one.
  EVP_PKEY* key =
      PEM_read_bio_PrivateKey(source(pair.private_key).get(), nullptr, no_password, nullptr);
  ok = ok && key != nullptr && SSL_use_PrivateKey(connection, key) == 1;
  EVP_PKEY_free(key);
  return ok;
}

Request RequestFrom(const httplib::Request& given) {
  Request request = {.method = given.method == "HEAD" ? "GET" : given.method,
                     .path = given.path,
                     .body = given.body};
  for (const auto& [name, value] : given.headers) {
    const auto [entry, is_new] = request.headers.try_emplace(absl::AsciiStrToLower(name), value);
    if (!is_new) absl::StrAppend(&entry->second, ", ", value);
  }
  return request;
}

}  // namespace

// Outlives the Server if a client is too slow to wait for.
struct Server::Shared {
  void Answer(const httplib::Request& request, httplib::Response& out) {
    const absl::ReaderMutexLock lock(mutex);
    Response response = {.status = 503, .body = "the coordinator is starting or stopping\n"};
    if (handler) response = handler(RequestFrom(request));
    out.status = response.status;
    for (const auto& [name, value] : response.headers) out.set_header(name, value);
    out.set_content(std::move(response.body), response.content_type);
  }

  static int ChooseCertificate(SSL* connection, void* self) {
    Shared& shared = *static_cast<Shared*>(self);
    const absl::ReaderMutexLock lock(shared.mutex);
    return shared.tls && UseKeyPair(connection, shared.tls()) ? 1 : 0;
  }

  std::unique_ptr<httplib::Server> server;
  absl::Notification ended;
  absl::Mutex mutex;
  Handler handler ABSL_GUARDED_BY(mutex);
  std::function<KeyPair()> tls ABSL_GUARDED_BY(mutex);
};

absl::StatusOr<std::unique_ptr<Server>> Server::Listen(Options options) {
  auto shared = std::make_shared<Shared>();
  if (options.tls) {
    const absl::MutexLock lock(shared->mutex);
    shared->tls = std::move(options.tls);
    shared->server = std::make_unique<httplib::SSLServer>([&](httplib::tls::ctx_t context) {
      SSL_CTX_set_cert_cb(static_cast<SSL_CTX*>(context), Shared::ChooseCertificate, shared.get());
      return true;
    });
  } else {
    shared->server = std::make_unique<httplib::Server>();
  }
  httplib::Server& server = *shared->server;
  server.new_task_queue = [] { return new ThreadPerConnection; };
  // The default is SO_REUSEPORT, with which a second coordinator would take half of the requests.
  server.set_socket_options([](socket_t socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server.set_tcp_nodelay(true);
  server.set_payload_max_length(options.max_body_bytes);
  server.set_default_headers({options.headers.begin(), options.headers.end()});
  const httplib::Server::Handler answer = [self = shared.get()](const auto& request, auto& out) {
    self->Answer(request, out);
  };
  // Bounded, since std::regex recurses once for each character that it matches.
  server.Get(".{0,200}", answer).Post(".{0,200}", answer);

  const auto& [host, wanted] = options.address;
  const int port = wanted == 0 ? server.bind_to_any_port(host)
                               : (server.bind_to_port(host, wanted) ? wanted : -1);
  if (port < 0) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", options.address.ToString()));
  }
  return std::unique_ptr<Server>(new Server(std::move(shared), port));
}

Server::Server(std::shared_ptr<Shared> shared, int port)
    : shared_(std::move(shared)), port_(port), thread_([shared = shared_] {
        shared->server->listen_after_bind();
        shared->ended.Notify();
      }) {
  shared_->server->wait_until_ready();  // Until then, it would ignore a stop.
}

Server::~Server() {
  shared_->server->stop();
  {
    const absl::MutexLock lock(shared_->mutex);
    shared_->handler = nullptr;
    shared_->tls = nullptr;
  }
  if (shared_->ended.WaitForNotificationWithTimeout(kPatienceAtStop)) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

void Server::SetHandler(Handler handler) {
  const absl::MutexLock lock(shared_->mutex);
  shared_->handler = std::move(handler);
}

}  // namespace muster::http
