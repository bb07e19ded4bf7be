#include <archive.h>
#include <archive_entry.h>

#include "tests/agent/discovery/fixtures.h"

namespace muster {
namespace {

using testing::ElementsAre;

constexpr const char* kInstinct = "gfx90a bf16,fp16,fp32 65536";

// Pads each file with zeros, as tar does when it packs the real /sys.
std::string Pack(const fs::path& folder, bool gzip) {
  std::string bytes(4 * kMiB, '\0');
  size_t used = 0;
  archive* writer = archive_write_new();
  archive_write_set_format_pax_restricted(writer);
  if (gzip) archive_write_add_filter_gzip(writer);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &used);
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder)) {
    if (!file.is_symlink() && file.is_directory()) continue;
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, ("host" / file.path().lexically_relative(folder)).c_str());
    archive_entry_set_filetype(entry, file.is_symlink() ? AE_IFLNK : AE_IFREG);
    std::string content;
    if (file.is_symlink()) {
      archive_entry_set_symlink(entry, fs::read_symlink(file).c_str());
    } else {
      content = ReadFile(file, kMiB).value_or("");
      content.resize(4096);
    }
    archive_entry_set_size(entry, std::ssize(content));
    archive_write_header(writer, entry);
    archive_write_data(writer, content.data(), content.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  bytes.resize(used);
  return bytes;
}

TEST(TreeCapture, IsFoundAtAnyDepthInAFolderOrAnArchive) {
  const FakeRoot root;
  root.AddThreeInstincts();
  for (const char* start : {"", "sys", "sys/class/kfd", "sys/class/kfd/kfd/topology",
                            "sys/class/kfd/kfd/topology/nodes"}) {
    const fs::path folder = root.path() / start;
    for (const auto& node :
         {ReadCapture(folder), ReadBytes(Pack(folder, false)), ReadBytes(Pack(folder, true))}) {
      EXPECT_THAT(Summary(Expect(node)), ElementsAre(kInstinct, kInstinct, kInstinct)) << start;
    }
  }
}

TEST(TreeCapture, ListsEachVendorsPciGpusOnce) {
  const FakeRoot root;
  const fs::path arc = root.AddIntel("0000:03:00.0", 0x56A0, 128);
  root.AddPci("0000:04:00.0", 0x10DE, 0x1B06);
  root.AddPci("0000:05:00.0", 0x1002, 0x73BF);
  fs::create_directory_symlink("../..", root.path() / arc / "drm/renderD128/device");
  fs::create_symlink("kfd", root.path() / "sys/kfd");
  for (const auto& node : {ReadCapture(root.path()), ReadBytes(Pack(root.path(), true)),
                           ReadCapture(root.path() / "sys/bus/pci/devices")}) {
    EXPECT_THAT(Summary(Expect(node)),
                ElementsAre("intel bf16,fp16,fp32 0", "6.1 fp32 0", "gfx1030 fp16,fp32 0"));
  }
  EXPECT_THAT(ReadBytes(Pack(root.path() / "sys/bus", true)), IsRefusedWith("not copied"));
}

TEST(TreeCapture, ReadsACopyOfTheDrmFolder) {
  const ScratchFolder folder;
  for (const std::string name : {"card0", "renderD128"}) {
    folder.Append(name + "/device/vendor", "0x8086\n");
    folder.Append(name + "/device/device", "0x9a49\n");
  }
  EXPECT_THAT(Summary(Expect(ReadCapture(folder.path()))), ElementsAre("intel fp32 0"));
}

TEST(TreeCapture, RefusesWhatIsCutOff) {
  const FakeRoot root;
  root.AddThreeInstincts();
  const std::string gzipped = Pack(root.path(), true);
  EXPECT_THAT(ReadBytes(gzipped.substr(0, gzipped.find_last_not_of('\0') / 2)),
              IsRefusedWith("cut off"));
  const std::string tar = Pack(root.path(), false);
  for (size_t size = 512; size < 32 * kKiB; size += 512) {
    EXPECT_THAT(ReadBytes(tar.substr(0, size)), IsRefusedWith("cut off")) << size;
  }
  root.Append(absl::StrCat(FakeRoot::kNodes, "11/properties"),
              "simd_count 416\nsimd_id_base 7\ngfx_target_version 900");
  EXPECT_THAT(ReadCapture(root.path()), IsRefusedWith("11/properties is cut off"));
}

TEST(TreeCapture, JoinsTheCapturesInAFolder) {
  const ScratchFolder folder;
  EXPECT_THAT(ReadCapture(folder.path()), IsRefusedWith("no KFD topology"));
  folder.Append("a", "uuid, compute_cap, memory.total [MiB]\nGPU-1, 9.0, 81559 MiB\n");
  folder.Append("b", "GPU 0: H100 (UUID: GPU-1)\n  MIG 1g.10gb  Device  0: (UUID: MIG-2)\n");
  folder.Append("c", "processor : 0\nflags : fpu\n");
  EXPECT_THAT(Summary(Expect(ReadCapture(folder.path()))),
              ElementsAre("9.0 bf16,fp16,fp32 10240", "cpu fp32 0"));
  folder.Append("d", "uuid, compute_cap, memory.total [MiB]\nGPU-3, 7.0, 16384 MiB\n");
  EXPECT_THAT(ReadCapture(folder.path()), IsRefusedWith("different hardware"));
  folder.Append("d", "GPU-4, 7");
  EXPECT_THAT(ReadCapture(folder.path()), IsRefusedWith("d: line 3"));
}

}  // namespace
}  // namespace muster
