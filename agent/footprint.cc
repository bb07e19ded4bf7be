#include "agent/footprint.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <span>

namespace muster {
namespace {

// The symbol and relocation tables in a library's read-only segments were read once, by the loader.
// The pages are clean, so one that is needed again comes back from its file.
int ReleaseReadOnlyPages(dl_phdr_info* library, size_t /*size*/, void* /*data*/) {
  const auto page = static_cast<uintptr_t>(::sysconf(_SC_PAGESIZE));
  for (const ElfW(Phdr) & segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || segment.p_flags != PF_R) continue;
    const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
    const uintptr_t first = (start + page - 1) / page * page;
    const uintptr_t end = (start + segment.p_filesz) / page * page;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    if (first < end) ::madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
  }
  return 0;
}

}  // namespace

void ShrinkFootprint() {
  ::mallopt(M_ARENA_MAX, 1);  // An arena for each thread costs more memory than it saves time.
  ::dl_iterate_phdr(ReleaseReadOnlyPages, nullptr);
}

}  // namespace muster
