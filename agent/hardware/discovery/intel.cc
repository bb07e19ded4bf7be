#include "agent/hardware/discovery/intel.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/hardware/discovery/chips.h"

namespace muster::discovery {
namespace {

using Card = std::vector<v1::Device>;  // Its tiles.

// The xe driver says it by tile, where it does at all, and Intel's own build of i915 by card.
int64_t TileMemoryBytes(const Tree& tree, const fs::path& folder, int tile, int tiles) {
  const fs::path tile_folder = folder / absl::StrCat("tile", tile);
  for (const char* file : {"physical_vram_size_bytes", "memory/physical_vram_size_bytes"}) {
    if (const auto bytes = tree.Number(tile_folder / file)) return *bytes;
  }
  for (const std::string& card : tree.Numbered(folder / "drm", "card")) {
    if (const auto bytes = tree.Number(folder / "drm" / card / "lmem_total_bytes")) {
      return *bytes / tiles;
    }
  }
  return 0;
}

std::string ValueOf(const Environment& environment, const std::string& name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

// The ids of the tiles that the inherited mask selects, counted as the inherited settings count.
std::set<std::string> Selected(std::string_view mask, const Environment& environment,
                               std::vector<Card> cards) {
  if (ValueOf(environment, "ZE_ENABLE_PCI_ID_DEVICE_ORDER") != "1") {
    std::ranges::stable_partition(cards,
                                  [](const Card& card) { return !card[0].unified_memory(); });
  }
  const bool is_composite = ValueOf(environment, "ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE";
  std::set<std::string> entries;
  for (const std::string_view entry : absl::StrSplit(mask, ',')) {
    entries.emplace(absl::StripAsciiWhitespace(entry));
  }
  std::set<std::string> ids;
  int flat_index = 0;
  for (size_t card = 0; card < cards.size(); ++card) {
    for (size_t tile = 0; tile < cards[card].size(); ++tile, ++flat_index) {
      if (is_composite ? entries.contains(absl::StrCat(card)) ||
                             entries.contains(absl::StrCat(card, ".", tile))
                       : entries.contains(absl::StrCat(flat_index))) {
        ids.insert(cards[card][tile].id());
      }
    }
  }
  return ids;
}

// Whether the runtime can open the card; if not, says why.
bool CheckAccess(const fs::path& root, const Tree& tree, const PciGpu& gpu, v1::Node& node) {
  const std::vector<std::string> render_nodes = tree.Numbered(gpu.folder / "drm", "renderD");
  if (!render_nodes.empty() && CanOpen(root / "dev/dri" / render_nodes[0])) return true;
  const std::string left_out =
      absl::StrCat(DescribeGpu(gpu.facts).model(), " at ", gpu.facts.pci_address, " is left out: ");
  if (render_nodes.empty()) {
    AddProblem(node, left_out + "no graphics driver has taken it",
               "load the i915 or xe driver; a recent card needs a recent kernel");
  } else {
    AddProblem(node,
               absl::StrCat(left_out, "this process cannot open /dev/dri/", Label(render_nodes[0])),
               "add this user to the `render` group and log in again; give a container `--device "
               "/dev/dri`");
  }
  return false;
}

}  // namespace

std::vector<v1::Device> IntelTiles(const GpuFacts& card, const Tree* tree, const fs::path& folder) {
  v1::Device whole = DescribeGpu(card);
  const std::optional<Chip> chip = IntelChip(card.pci_id);
  // Integrated graphics has had this address in every generation.
  if (!chip && whole.pci_address() == "0000:00:02.0") whole.set_unified_memory(true);
  // The rules know more ids than the chip table, which starts where the runtime's support does.
  if (!chip && !whole.unidentified()) {
    whole.set_unavailable_reason("is too old for Intel's current compute runtime");
  }
  int count = chip ? chip->tiles : 1;
  // A virtual function of a card with two tiles may have one.
  if (tree != nullptr && count > 1 && tree->Numbered(folder, "tile").size() == 1) count = 1;
  std::vector<v1::Device> tiles(count, whole);
  for (int i = 0; i < count; ++i) {
    if (tree != nullptr) {
      tiles[i].set_memory_bytes(whole.unified_memory() ? SystemMemoryBytes(*tree)
                                                       : TileMemoryBytes(*tree, folder, i, count));
    }
    if (count == 1) continue;
    tiles[i].set_model(whole.model() + " (tile)");
    if (whole.id().empty()) continue;
    tiles[i].set_id(absl::StrCat(whole.id(), "-t", i));
    for (int other = 0; other < count; ++other) {
      if (other != i) (*tiles[i].mutable_links())[absl::StrCat(whole.id(), "-t", other)] = "board";
    }
  }
  return tiles;
}

void DiscoverIntel(const fs::path& root, const Environment& environment, v1::Node& node) {
  const FolderTree tree(root);
  std::vector<Card> cards;
  int index = 0;
  for (const PciGpu& gpu : ListPciGpus(tree, Vendor::kIntel)) {
    Card card = IntelTiles(gpu.facts, &tree, gpu.folder);
    if (!card[0].unavailable_reason().empty() || !CheckAccess(root, tree, gpu, node)) continue;
    for (v1::Device& tile : card) tile.set_index(index++);
    cards.push_back(std::move(card));
  }
  // Unlike the other vendors' masks, an empty one hides nothing.
  const std::string mask = ValueOf(environment, "ZE_AFFINITY_MASK");
  const bool is_masked = !mask.empty() && mask != "default";
  const std::set<std::string> selected = Selected(mask, environment, cards);
  for (Card& card : cards) {
    for (v1::Device& tile : card) {
      if (is_masked && !selected.contains(tile.id())) continue;
      for (const v1::Device& other : card) {
        if (is_masked && !selected.contains(other.id())) tile.mutable_links()->erase(other.id());
      }
      AddDevice(tile, node);
    }
  }
}

}  // namespace muster::discovery
