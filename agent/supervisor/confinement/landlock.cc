#include "agent/supervisor/confinement/landlock.h"

#include "common/os/is_under.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

namespace muster::supervisor {
namespace {

namespace fs = std::filesystem;

// From linux/landlock.h, which is missing or old where Muster is built.
constexpr int kCreateRuleset = 444;
constexpr int kAddRule = 445;
constexpr int kRestrictSelf = 446;
constexpr int kAskVersion = 1;
constexpr int kRulePathBeneath = 1;
constexpr uint64_t kFileRights = 0b111;  // Execute, write and read.
constexpr uint64_t kExecuteAndRead = 0b101;
constexpr uint64_t kReadFolder = 1 << 3;
constexpr uint64_t kRightsOfAbi1 = (1 << 13) - 1;
constexpr uint64_t kRefer = 1 << 13;
constexpr uint64_t kTruncate = 1 << 14;
constexpr int kFirstAbiWithTruncate = 3;
constexpr uint64_t kScopeAbstractSockets = 1 << 0;
constexpr uint64_t kScopeSignals = 1 << 1;

class Ruleset {
 public:
  Ruleset(uint64_t rights, const Confinement& confinement, int abi) : rights_(rights) {
    const uint64_t scopes = kScopeSignals | (confinement.has_peers ? 0 : kScopeAbstractSockets);
    const uint64_t attributes[] = {rights, 0, abi >= kFirstAbiWithScopes ? scopes : 0};
    fd_ = Fd(static_cast<int>(::syscall(kCreateRuleset, attributes, sizeof attributes, 0)));
  }

  bool valid() const { return fd_.valid(); }

  // A link gives no right to its target. What cannot be allowed stays forbidden.
  void Allow(const fs::path& path, uint64_t rights = ~uint64_t{0}) const {
    const Fd place(::open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    struct [[gnu::packed]] {
      uint64_t rights;
      int32_t fd;
    } rule = {rights & rights_, place.get()};
    if (::syscall(kAddRule, fd_.get(), kRulePathBeneath, &rule, 0) == 0) return;
    // It is no folder. Asking first could wait for ever on a mount that has died.
    rule.rights &= kFileRights | kTruncate;
    ::syscall(kAddRule, fd_.get(), kRulePathBeneath, &rule, 0);
  }

  void AllowAllBut(const std::vector<std::string>& hidden, const fs::path& path,
                   uint64_t rights = ~uint64_t{0}) const {
    const auto is_below = [&](const std::string& each) { return IsUnder(each, path.native()); };
    if (std::ranges::none_of(hidden, is_below)) return Allow(path, rights);
    if (std::ranges::count(hidden, path.native()) > 0) return;
    std::error_code error;
    for (fs::directory_iterator it(path, error), end; it != end; it.increment(error)) {
      AllowAllBut(hidden, it->path(), rights);
    }
    if (!error) return;
    // A folder that cannot be listed, as /home may be, still leads to those that are known.
    for (const std::string& each : hidden) {
      if (is_below(each))
        AllowAllBut(hidden, path / *fs::path(each).lexically_relative(path).begin(), rights);
    }
  }

  bool Enforce() const { return ::syscall(kRestrictSelf, fd_.get(), 0) == 0; }

 private:
  uint64_t rights_;
  Fd fd_;
};

}  // namespace

int LandlockAbi() {
  return std::max(static_cast<int>(::syscall(kCreateRuleset, nullptr, 0, kAskVersion)), 0);
}

bool RestrictToDomain(const Confinement& confinement, int abi) {
  // A ruleset must handle something. One that handles a right to files also forbids mounts.
  const bool has_scopes = abi >= kFirstAbiWithScopes;
  errno = EOPNOTSUPP;
  if (abi < kFirstAbiWithRenames) return false;
  const Ruleset rules(has_scopes ? 0 : kRefer, confinement, abi);
  if (!rules.valid()) return false;
  if (!has_scopes) rules.Allow("/");
  return rules.Enforce();
}

bool RestrictToAllowList(const Confinement& confinement, int abi) {
  const Ruleset rules(kRightsOfAbi1 | (abi >= kFirstAbiWithRenames ? kRefer : 0) |
                          (abi >= kFirstAbiWithTruncate ? kTruncate : 0),
                      confinement, abi);
  if (!rules.valid()) return false;
  rules.Allow("/", kReadFolder);
  std::vector<std::string> unwritten = confinement.hidden;
  if (!confinement.read_only.empty()) {
    unwritten.push_back(confinement.read_only);
    rules.AllowAllBut(confinement.hidden, confinement.read_only, kExecuteAndRead);
    for (const std::string& path : confinement.writable)
      rules.AllowAllBut(confinement.hidden, path);
  }
  rules.AllowAllBut(unwritten, "/");
  for (const std::string& path : confinement.own) rules.Allow(path);
  return rules.Enforce();
}

}  // namespace muster::supervisor
