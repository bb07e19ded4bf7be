// Abseil's library was built without ThreadSanitizer, which therefore cannot see its locks. These
// functions take the place of its own, in gRPC too, and tell TSan what they order.
#include <dlfcn.h>

#include <cstdint>

#include "absl/base/options.h"

// NOLINTBEGIN(*-reserved-identifier,readability-identifier-naming,bugprone-macro-parentheses)
extern "C" {
void __tsan_acquire(void* address);
void __tsan_release(void* address);
void AnnotateIgnoreReadsBegin(const char* file, int line);
void AnnotateIgnoreReadsEnd(const char* file, int line);
}

namespace {

// Releases and acquires around the real function. A waiter's condition is read by whichever thread
// is inside the mutex's code, under a lock that TSan has been told is free.
template <typename Result, typename... Arguments>
Result Call(void* real, void* releases, void* acquires, Arguments... arguments) {
  if (releases != nullptr) __tsan_release(releases);
  AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  const Result result = reinterpret_cast<Result (*)(Arguments...)>(real)(arguments...);
  AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
  if (acquires != nullptr) __tsan_acquire(acquires);
  return result;
}

// Its inline code reads an atomic, which follows its mutex.
void* FlagOf(void* notification) { return static_cast<char*>(notification) + sizeof(intptr_t); }

}  // namespace

#define TEXT(word) #word
#define EXPANDED_TEXT(word) TEXT(word)
#define ABSL "4absl12" EXPANDED_TEXT(ABSL_OPTION_INLINE_NAMESPACE_NAME)
#define TIMEOUT "NS0_24synchronization_internal13KernelTimeoutE"

// On x86-64 all of them take up to four words, and return at most one.
#define INTERPOSE(name, symbol, releases, acquires)                               \
  intptr_t name(void* self, void* first, void* second, void* third) asm(symbol);  \
  intptr_t name(void* self, void* first, void* second, void* third) {             \
    static void* const kReal = ::dlsym(RTLD_NEXT, symbol);                        \
    return Call<intptr_t>(kReal, releases, acquires, self, first, second, third); \
  }

INTERPOSE(Lock, "_ZN" ABSL "5Mutex4lockEv", nullptr, self)
INTERPOSE(TryLock, "_ZN" ABSL "5Mutex8try_lockEv", nullptr, self)
INTERPOSE(Unlock, "_ZN" ABSL "5Mutex6unlockEv", self, nullptr)
INTERPOSE(LockShared, "_ZN" ABSL "5Mutex11lock_sharedEv", nullptr, self)
INTERPOSE(UnlockShared, "_ZN" ABSL "5Mutex13unlock_sharedEv", self, nullptr)
INTERPOSE(Await, "_ZN" ABSL "5Mutex11AwaitCommonERKNS0_9ConditionE" TIMEOUT, self, self)
INTERPOSE(LockWhen, "_ZN" ABSL "5Mutex14LockWhenCommonERKNS0_9ConditionE" TIMEOUT "b", nullptr,
          self)
INTERPOSE(Wait, "_ZN" ABSL "7CondVar10WaitCommonEPNS0_5MutexE" TIMEOUT, first, first)
INTERPOSE(Notify, "_ZN" ABSL "12Notification6NotifyEv", FlagOf(self), nullptr)
INTERPOSE(AwaitNotice, "_ZNK" ABSL "12Notification19WaitForNotificationEv", nullptr, FlagOf(self))
INTERPOSE(AwaitNoticeFor,
          "_ZNK" ABSL "12Notification30WaitForNotificationWithTimeoutENS0_8DurationE", nullptr,
          FlagOf(self))
// NOLINTEND(*-reserved-identifier,readability-identifier-naming,bugprone-macro-parentheses)
