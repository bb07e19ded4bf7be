#include "common/files/direct/signed_http.h"

#include <openssl/evp.h>

#include <csignal>
#include <cstdlib>
#include <list>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "common/http/library.h"
#include "common/os/backoff.h"
#include "common/os/ca_file.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr int kMostTries = 7;
// Fewer, since the coordinator may have a way to the store where this machine has none.
constexpr int kMostTriesUnanswered = 3;
constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
constexpr time_t kConnectSeconds = 4;
constexpr time_t kSilentSeconds = 30;
constexpr size_t kMostSpareConnections = 32;
constexpr size_t kLongestErrorBody = 4096;

std::string CaFile() {
  for (const char* name : {"AWS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return SystemCaFile();
}

// Keeps a write to a closed connection from ending a program that has not ignored SIGPIPE.
class SigpipeBlock {
 public:
  SigpipeBlock() {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
  }
  SigpipeBlock(const SigpipeBlock&) = delete;
  ~SigpipeBlock() {
    const timespec at_once = {};
    ::sigtimedwait(&pipe_, nullptr, &at_once);
    ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t pipe_ = {};
  sigset_t before_ = {};
};

struct Answer {
  httplib::Error error = httplib::Error::Success;
  int status = 0;  // 0 if none came whole.
  std::string body;
  std::string etag;

  std::string Code() const {
    const size_t start = body.find("<Code>");
    if (start == std::string::npos) return "";
    return body.substr(start + 6, std::min<size_t>(body.find('<', start + 6) - start - 6, 64));
  }
  bool IsTransient() const {
    return status == 429 || (status >= 500 && status != 501) || Code() == "RequestTimeout";
  }
};

// The library has turned the query's %3B into `;`, which servers written in Go refuse. It has no
// switch for that, and calls this while the request line is still in its buffer.
ssize_t MendRequestLineAndWriteHeaders(httplib::Stream& stream, httplib::Headers& headers) {
  if (auto* buffered = dynamic_cast<httplib::detail::BufferStream*>(&stream)) {
    absl::StrReplaceAll({{";", "%3B"}}, &const_cast<std::string&>(buffered->get_buffer()));
  }
  return httplib::detail::write_headers(stream, headers);
}

using Exchange = std::function<Answer(httplib::Client&, const std::string& path, httplib::Headers)>;

}  // namespace

std::string Md5Of(std::string_view data) {
  std::string md5(16, '\0');
  EVP_Digest(data.data(), data.size(), reinterpret_cast<unsigned char*>(md5.data()), nullptr,
             EVP_md5(), nullptr);
  return md5;
}

class SignedHttp::Pool {
 public:
  ~Pool() {
    const SigpipeBlock block;
    const absl::MutexLock lock(Spares().mutex);
    std::list<Connection>& spares = Spares().connections;
    spares.splice(spares.begin(), connections_);
    while (spares.size() > kMostSpareConnections) spares.pop_back();
  }

  absl::StatusOr<Answer> Send(const Request& request, const Exchange& exchange) {
    const std::string& url = request.url;
    const size_t path_start = url.find('/', url.find("//") + 2);
    if ((!url.starts_with("http://") && !url.starts_with("https://")) ||
        path_start == std::string::npos) {
      return absl::UnavailableError("its address is no http:// or https:// URL");
    }
    const std::string origin = url.substr(0, path_start);
    httplib::Headers headers(request.headers.begin(), request.headers.end());
    headers.erase("Content-Length");  // The library adds it.
    const SigpipeBlock block;
    Backoff backoff(kFirstPause);
    for (int tries = 1, unanswered = 0;; ++tries) {
      Connection* connection = Take(origin);
      if (connection == nullptr) return absl::CancelledError();
      Answer answer = connection->client.is_valid()
                          ? exchange(connection->client, url.substr(path_start), headers)
                          : Answer{httplib::Error::Connection};
      GiveBack(*connection);
      if (answer.status / 100 == 2) return answer;
      const bool goes_on = answer.status != 0 ? answer.IsTransient()
                                              : answer.error != httplib::Error::ConnectionTimeout &&
                                                    ++unanswered < kMostTriesUnanswered;
      if (!goes_on || tries == kMostTries) return Failure(origin, answer);
      cancelled_.WaitForNotificationWithTimeout(backoff.Next());
    }
  }

  void Cancel() {
    const SigpipeBlock block;
    const absl::MutexLock lock(mutex_);
    if (!cancelled_.HasBeenNotified()) cancelled_.Notify();
    for (Connection& connection : connections_) {
      if (connection.is_busy && connection.client.is_valid()) connection.client.stop();
    }
  }

  bool IsCancelled() const { return cancelled_.HasBeenNotified(); }

 private:
  struct Connection {
    explicit Connection(const std::string& to) : origin(to), client(to) {}

    std::string origin;
    httplib::Client client;
    bool is_busy = false;
  };

  // They outlive a transfer, since each new one reads all of the machine's authorities.
  struct SpareConnections {
    absl::Mutex mutex;
    std::list<Connection> connections;
  };

  static SpareConnections& Spares() {
    static absl::NoDestructor<SpareConnections> spares;
    return *spares;
  }

  static absl::Status Failure(const std::string& origin, const Answer& answer) {
    if (answer.status == 0) {
      return absl::UnavailableError(absl::StrCat(Printable(origin), " did not answer (",
                                                 httplib::to_string(answer.error), ")"));
    }
    const std::string code = answer.Code();
    const std::string cause = absl::StrCat(Printable(origin), " answered ", answer.status,
                                           code.empty() ? "" : " ", Printable(code));
    if (answer.IsTransient()) return absl::UnavailableError(cause);
    const bool is_about_request = answer.status == 400 || answer.status == 404 ||
                                  answer.status == 412 || answer.status == 416;
    return is_about_request ? absl::FailedPreconditionError(cause)
                            : absl::PermissionDeniedError(cause);
  }

  // Null once cancelled.
  Connection* Take(const std::string& origin) {
    const absl::MutexLock lock(mutex_);
    if (IsCancelled()) return nullptr;
    const auto idle = std::ranges::find_if(
        connections_, [&](const Connection& c) { return !c.is_busy && c.origin == origin; });
    Connection& connection = idle != connections_.end() ? *idle : Add(origin);
    connection.is_busy = true;
    return &connection;
  }

  Connection& Add(const std::string& origin) {
    {
      const absl::MutexLock lock(Spares().mutex);
      std::list<Connection>& spares = Spares().connections;
      const auto spare = std::ranges::find(spares, origin, &Connection::origin);
      if (spare != spares.end()) {
        connections_.splice(connections_.end(), spares, spare);
        return connections_.back();
      }
    }
    Connection& connection = connections_.emplace_back(origin);
    httplib::Client& client = connection.client;
    if (!client.is_valid()) return connection;
    client.set_keep_alive(true);
    client.set_tcp_nodelay(true);
    client.set_path_encode(false);
    client.set_header_writer(MendRequestLineAndWriteHeaders);
    client.set_decompress(false);
    client.set_connection_timeout(kConnectSeconds);
    client.set_read_timeout(kSilentSeconds);
    client.set_write_timeout(kSilentSeconds);
    if (const std::string file = CaFile(); !file.empty()) client.set_ca_cert_path(file);
    return connection;
  }

  void GiveBack(Connection& connection) {
    const absl::MutexLock lock(mutex_);
    connection.is_busy = false;
  }

  absl::Mutex mutex_;
  std::list<Connection> connections_;
  absl::Notification cancelled_;
};

SignedHttp::SignedHttp() : pool_(std::make_unique<Pool>()) {}

SignedHttp::~SignedHttp() = default;

void SignedHttp::Cancel() { pool_->Cancel(); }

bool SignedHttp::IsRefusal(const absl::Status& failure) {
  return absl::IsFailedPrecondition(failure) || absl::IsPermissionDenied(failure);
}

absl::StatusOr<std::string> SignedHttp::Get(const Request& request, int64_t offset,
                                            int64_t length) {
  const auto get = [&](httplib::Client& client, const std::string& path, httplib::Headers headers) {
    headers.emplace("Range", absl::StrCat("bytes=", offset, "-", offset + length - 1));
    Answer answer;
    answer.body.reserve(length);
    const size_t limit = std::max<size_t>(length, kLongestErrorBody);
    const httplib::Result result = client.Get(path, headers, [&](const char* data, size_t size) {
      answer.body.append(data, size);
      return answer.body.size() <= limit && !pool_->IsCancelled();
    });
    answer.error = result.error();
    if (result) answer.status = result->status;
    return answer;
  };
  absl::StatusOr<Answer> answer = pool_->Send(request, get);
  if (!answer.ok()) return answer.status();
  if (std::ssize(answer->body) == length) return std::move(answer->body);
  return absl::FailedPreconditionError("the object has another size than its blob");
}

absl::StatusOr<std::string> SignedHttp::Put(const Request& request, int64_t size,
                                            const Body& body) {
  bool is_readable = true;
  const auto provide = [&](size_t offset, size_t /*length*/, httplib::DataSink& sink) {
    const std::string_view piece = body(static_cast<int64_t>(offset));
    is_readable = !piece.empty();
    return is_readable && !pool_->IsCancelled() && sink.write(piece.data(), piece.size());
  };
  const auto put = [&](httplib::Client& client, const std::string& path,
                       const httplib::Headers& headers) {
    const httplib::Result result =
        client.Put(path, headers, static_cast<size_t>(size), provide, "application/octet-stream");
    if (!result) return Answer{result.error()};
    return Answer{result.error(), result->status, result->body, result->get_header_value("ETag")};
  };
  absl::StatusOr<Answer> answer = pool_->Send(request, put);
  if (answer.ok()) return std::move(answer->etag);
  return is_readable ? answer.status() : absl::FailedPreconditionError("the content is cut short");
}

}  // namespace muster
