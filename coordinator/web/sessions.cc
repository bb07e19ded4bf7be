#include "coordinator/web/sessions.h"

#include "common/files/digest.h"

namespace muster {
namespace {

constexpr int kMaxEntriesPerToken = 16;

std::string DigestOfKeys(const Sessions::Keys& keys) {
  return DigestOf(keys.cookie) + DigestOf(keys.key);
}

}  // namespace

void Sessions::MakeRoom(Entries& entries, const std::string& token, absl::Time now) {
  absl::erase_if(entries, [&](const auto& entry) { return entry.second.expires <= now; });
  int count = 0;
  auto oldest = entries.end();
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    if (entry->second.token != token) continue;
    if (++count == 1 || entry->second.expires < oldest->second.expires) oldest = entry;
  }
  if (count >= kMaxEntriesPerToken) entries.erase(oldest);
}

std::string Sessions::NewCode(const std::string& token, absl::Time now) {
  std::string code = RandomHex(16);
  const absl::MutexLock lock(mutex_);
  MakeRoom(codes_, token, now);
  codes_[DigestOf(code)] = {token, now + kCodeLifetime};
  return code;
}

std::optional<Sessions::Keys> Sessions::SignIn(std::string_view code, const OpenChannelAs& open,
                                               absl::Time now) {
  const absl::MutexLock lock(mutex_);
  const auto used = codes_.extract(DigestOf(code));
  if (!used || used.mapped().expires <= now) return std::nullopt;
  Entry session = {used.mapped().token, now + kSessionLifetime};
  MakeRoom(sessions_, session.token, now);
  for (const auto& [digest, other] : sessions_) {
    if (other.token == session.token) session.channel = other.channel;
  }
  if (session.channel == nullptr) session.channel = open(session.token);
  Keys keys = {RandomHex(32), RandomHex(32)};
  sessions_[DigestOfKeys(keys)] = std::move(session);
  return keys;
}

std::shared_ptr<grpc::Channel> Sessions::Find(const Keys& keys, absl::Time now) {
  const std::string digest = DigestOfKeys(keys);
  const absl::MutexLock lock(mutex_);
  const auto found = sessions_.find(digest);
  return found != sessions_.end() && now < found->second.expires ? found->second.channel : nullptr;
}

void Sessions::SignOut(const Keys& keys) {
  const absl::MutexLock lock(mutex_);
  sessions_.erase(DigestOfKeys(keys));
}

}  // namespace muster
