// Keeps a job's device masks within its own cards: `CUDA_VISIBLE_DEVICES=0` means the first of
// them.
//
// For a mask NAME, the agent sets MUSTER_OWN_NAME to the job's cards as the mask names them, then a
// semicolon and their ids. MUSTER_SET_NAME is the value that was last made here, which is not
// translated a second time.
#include <algorithm>
#include <cstdio>
#include <iterator>

#include "agent/hook/preload/environment.h"
#include "agent/hook/preload/standby.h"

namespace muster::preload {
namespace {

constexpr const char* kMasks[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                  "ZE_AFFINITY_MASK"};
constexpr int kMaxCards = 256;
constexpr size_t kMaxBytes = 8192;

struct Entry {
  // -1 unless it starts with a digit.
  int Number() const {
    int number = -1;
    for (size_t i = 0; i < size && i < 6 && text[i] >= '0' && text[i] <= '9'; ++i) {
      number = std::max(number, 0) * 10 + (text[i] - '0');
    }
    return number;
  }

  const char* text;
  size_t size;
};

// Up to a semicolon or the end.
struct List {
  explicit List(const char* text) {
    for (text += std::strspn(text, ", "); *text != '\0' && *text != ';' && count < kMaxCards;
         text += std::strspn(text, ", ")) {
      entries[count] = {text, std::strcspn(text, ", ;")};
      text += entries[count++].size;
    }
  }

  // -1 if it is absent. CUDA takes the start of a UUID for the whole.
  int Find(Entry wanted) const {
    for (int i = 0; i < count; ++i) {
      const bool fits =
          wanted.Number() < 0 ? wanted.size <= entries[i].size : wanted.size == entries[i].size;
      if (fits && std::strncmp(wanted.text, entries[i].text, wanted.size) == 0) return i;
    }
    return -1;
  }

  Entry entries[kMaxCards];
  int count = 0;
};

// Whether a script has picked these from the mask that it was given, and is not counting from 0.
bool AreOwnNumbers(const List& wanted, const List& own) {
  bool is_past_count = false;
  for (int i = 0; i < wanted.count; ++i) {
    if (own.Find(wanted.entries[i]) < 0) return false;
    is_past_count |= wanted.entries[i].Number() >= own.count;
  }
  return is_past_count;
}

void Translate(const char* mask, const char* cards, char (&out)[kMaxBytes]) {
  const List wanted(mask);
  const List own(cards);
  const List ids(cards + std::strcspn(cards, ";") + (std::strchr(cards, ';') != nullptr ? 1 : 0));
  const bool are_own_numbers = AreOwnNumbers(wanted, own);
  bool is_taken[kMaxCards] = {};
  size_t size = 0;
  for (int i = 0; i < wanted.count && own.count > 0; ++i) {
    const Entry entry = wanted.entries[i];
    int card = are_own_numbers ? own.Find(entry) : entry.Number();
    if (card < 0) card = ids.Find(entry);
    // Any other word, such as -1, ends the list, as it does for CUDA.
    if (card < 0 && std::strncmp(entry.text, "GPU-", 4) != 0) break;
    card = (card < 0 ? i : card) % own.count;
    if (is_taken[card] || size + own.entries[card].size + 2 > kMaxBytes) continue;
    is_taken[card] = true;
    if (size > 0) out[size++] = ',';
    std::memcpy(out + size, own.entries[card].text, own.entries[card].size);
    size += own.entries[card].size;
  }
  out[size] = '\0';
}

// What the variable `name` should hold in place of `mask`, which is null if it is unset.
char* Confine(const char* name, char* mask) {
  static char translated[std::size(kMasks)][kMaxBytes];
  for (size_t i = 0; i < std::size(kMasks); ++i) {
    if (std::strcmp(name, kMasks[i]) != 0) continue;
    const char* cards = ValueOf("MUSTER_OWN_", name);
    const char* last = ValueOf("MUSTER_SET_", name);
    if (cards == nullptr || (mask != nullptr && last != nullptr && std::strcmp(mask, last) == 0)) {
      return mask;
    }
    const size_t whole = std::min(std::strcspn(cards, ";"), kMaxBytes - 1);
    if (mask == nullptr || (std::strlen(mask) == whole && std::strncmp(mask, cards, whole) == 0)) {
      std::memcpy(translated[i], cards, whole);
      translated[i][whole] = '\0';
    } else {
      Translate(mask, cards, translated[i]);
    }
    return translated[i];
  }
  return mask;
}

// In place, since a shell's own setenv does not work yet.
[[gnu::constructor]] void ConfineAtStart() {
  static char entries[std::size(kMasks)][2][kMaxBytes + 64];
  for (size_t i = 0; i < std::size(kMasks); ++i) {
    const char* name = kMasks[i];
    char* given = ValueOf("", name);
    const char* mask = Confine(name, given);
    if (mask == given) continue;
    char** slot = FindVariable("", name);
    char** last = FindVariable("MUSTER_SET_", name);
    std::snprintf(entries[i][0], sizeof entries[i][0], "%s=%s", name, mask);
    std::snprintf(entries[i][1], sizeof entries[i][1], "MUSTER_SET_%s=%s", name, mask);
    if (last != nullptr) *last = entries[i][slot != nullptr ? 1 : 0];
    if (slot != nullptr) *slot = entries[i][0];
  }
}

}  // namespace
}  // namespace muster::preload

extern "C" {
// NOLINTBEGIN(readability-identifier-naming)

// For the hook, when a script changes os.environ.
[[gnu::visibility("default")]] char* muster_confine_mask(const char* name, char* mask) {
  return muster::preload::Confine(name, mask);
}

// The GPU's runtime reads its mask through this, whenever and however the program has changed it.
[[gnu::visibility("default")]] char* getenv(const char* name) noexcept {
  if (muster::preload::import_watch.see_file != nullptr) {
    muster::preload::import_watch.NoteVariable(name);
    // A standby must not take a card's memory, even for the moment until it finds that out.
    static char none[] = "-1";
    for (const char* mask : muster::preload::kMasks) {
      if (std::strcmp(name, mask) == 0) return none;
    }
  }
  return muster::preload::Confine(name, muster::preload::ValueOf("", name));
}

// NOLINTEND(readability-identifier-naming)
}
