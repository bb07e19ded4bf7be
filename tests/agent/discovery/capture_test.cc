#include "absl/strings/str_replace.h"
#include "tests/agent/discovery/fixtures.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string Xml(std::string_view gpu) {
  return absl::StrCat(
      "<?xml version=\"1.0\" "
      "?>\n<nvidia_smi_log>\n<driver_version>550.54.15</driver_version><cuda_version>12.4</"
      "cuda_version>\n<gpu id=\"00000000:3B:00.0\">",
      gpu, "</gpu>\n</nvidia_smi_log>\n");
}

std::string OfArchitecture(std::string_view name) {
  return absl::StrCat("<product_architecture>", name, "</product_architecture>");
}

constexpr std::string_view kA100 =
    "<uuid>GPU-1</uuid><pci><pci_device_id>20B010DE</pci_device_id></"
    "pci><fb_memory_usage><total>40960 MiB</total></fb_memory_usage>";

constexpr std::string_view kCsv =
    "name, pci.device_id, compute_cap, memory.total [MiB]\nNVIDIA A10, 0x223610DE, 8.6, 23028 "
    "MiB\nGraphics Device, 0x218410DE, 7.5, 6144 MiB\n";

constexpr std::string_view kCpu =
    "processor\t: 0\nmodel name\t: Some CPU\nflags\t\t: fpu avx2 avx512_bf16 sha_ni\nbogomips\t: "
    "4800.00\npower management:\n\n";

TEST(NvidiaXml, ReadsVersionsIdentityAndReadings) {
  const v1::Node node = Expect(ReadBytes(
      "$ nvidia-smi -q -x\n" + Xml(absl::StrCat(kA100,
                                                "<gpu_power_readings><instant_power_draw>61.50 "
                                                "W</instant_power_draw></gpu_power_readings>"))));
  ASSERT_THAT(Summary(node), ElementsAre("8.0 bf16,fp16,fp32 40960"));
  EXPECT_EQ(node.driver_version(), "550.54.15");
  EXPECT_EQ(node.cuda_version(), "12.4");
  EXPECT_EQ(node.devices(0).id(), "GPU-1");
  EXPECT_EQ(node.devices(0).pci_address(), "0000:3b:00.0");
  EXPECT_EQ(node.devices(0).telemetry().power_watts(), 61.5);
  EXPECT_FALSE(node.devices(0).telemetry().has_temperature_celsius());
}

TEST(NvidiaXml, DerivesTheCapabilityButNeverFromTheName) {
  const std::pair<std::string, const char*> cases[] = {
      {OfArchitecture("Ada Lovelace"), "8.9 bf16,fp16,fp32 0"},
      {OfArchitecture("Ampere") + "<gpu_part_number>2204-300-A1</gpu_part_number>",
       "8.6 bf16,fp16,fp32 0"},
      {OfArchitecture("Ampere") + "<product_name>Orin (nvgpu)</product_name>",
       "8.7 bf16,fp16,fp32 0"},
      {OfArchitecture("Turing"), "7.5 fp16,fp32 0"},
      {OfArchitecture("Pascal"), "nvidia fp32 0"},  // The P100 has fp16, and the rest do not.
      {"<product_name>NVIDIA H100</product_name>", "nvidia fp32 0"},
  };
  for (const auto& [gpu, summary] : cases) {
    const v1::Node node = Expect(ReadBytes(Xml(gpu)));
    ASSERT_THAT(Summary(node), ElementsAre(summary)) << gpu;
    const v1::Device& device = node.devices(0);
    EXPECT_EQ(absl::StrContains(Problems(node), "--query-gpu"), device.arch().empty()) << gpu;
    EXPECT_EQ(absl::StrContains(device.warnings(0), "GTX 16"), device.arch() == "7.5") << gpu;
    EXPECT_EQ(device.unified_memory(), device.arch() == "8.7") << gpu;
  }
}

TEST(NvidiaXml, ListsSlicesInPlaceOfTheirCard) {
  const std::string slice =
      "<mig_device><fb_memory_usage><total>4864 MiB</total></fb_memory_usage></mig_device>";
  const std::string mig =
      absl::StrCat("<mig_mode><current_mig>Enabled</current_mig></mig_mode>", kA100);
  const v1::Node node =
      Expect(ReadBytes(Xml(absl::StrCat("<mig_devices>", slice, slice, "</mig_devices>", mig))));
  ASSERT_THAT(Summary(node), ElementsAre("8.0 bf16,fp16,fp32 4864", "8.0 bf16,fp16,fp32 4864"));
  EXPECT_EQ(node.devices(1).parent_id(), "GPU-1");
  EXPECT_NE(node.devices(0).id(), node.devices(1).id());
  EXPECT_THAT(Expect(ReadBytes(Xml(mig))).devices().at(0).unavailable_reason(), HasSubstr("MIG"));
}

TEST(NvidiaXml, ShowsFaults) {
  const std::pair<const char*, const char*> cases[] = {
      {"<ecc_errors><volatile><sram_uncorrectable_parity>2</sram_uncorrectable_parity></volatile></"
       "ecc_errors>",
       "ECC"},
      {"<ecc_errors><volatile><double_bit><total>1</total></double_bit></volatile></ecc_errors>",
       "ECC"},
      {"<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>",
       "remapped"},
      {"<temperature><gpu_temp>GPU is lost</gpu_temp></temperature>", "off the bus"},
      {"<gpu_recovery_action>Reboot</gpu_recovery_action>", "Reboot"},
      {"<ecc_errors><volatile><dram_correctable>9</dram_correctable></"
       "volatile><aggregate><dram_uncorrectable>2</dram_uncorrectable></aggregate></ecc_errors>",
       ""},
  };
  for (const auto& [state, words] : cases) {
    const std::string fault =
        Expect(ReadBytes(Xml(absl::StrCat(kA100, state)))).devices().at(0).fault();
    EXPECT_THAT(fault, HasSubstr(words));
    EXPECT_EQ(fault.empty(), *words == '\0') << state;
  }
}

TEST(NvidiaCsv, ReadsTheSameHoweverItWasSaved) {
  std::string utf16 = "\xFF\xFE";
  for (const char c : kCsv) utf16 += {c, '\0'};
  const std::string forms[] = {
      std::string(kCsv),
      utf16,
      absl::StrCat("\"", absl::StrReplaceAll(kCsv, {{", ", "\",\""}, {"\n", "\"\n\""}}), "\"\n"),
      absl::StrReplaceAll(kCsv, {{"name", "\x1B[01;31mname\x1B[m\x1B[K"}}),
      "\xEF\xBB\xBF" + absl::StrReplaceAll(kCsv, {{"\n", "\r\n\r\n"}}),
      std::string(kCsv.substr(0, kCsv.size() - 1)),
      std::string(kCsv.substr(kCsv.find('\n') + 1)),
      absl::StrReplaceAll(kCsv, {{" MiB", ""}}),
      absl::StrReplaceAll(kCsv, {{", ", "\t"}, {"compute_cap", "Compute Cap"}}),
      absl::StrReplaceAll(kCsv, {{", ", ";"}, {"8.6", "8,6"}, {"23028 MiB", "23.028"}}),
      absl::StrReplaceAll(kCsv, {{"8.6", "[N/A]"}, {"23028 MiB", "\"23,028\""}}),
      absl::StrCat("Our GPUs,,,\n,,,\n", kCsv, "Total,,16.1,29172\n,,-,MiB\n"),
      absl::StrCat("```\n", kCsv, "```\n"),
      absl::StrCat("\"", absl::StrReplaceAll(kCsv, {{"\n", "\"\n\""}}), "\"\n"),
  };
  for (const std::string& form : forms) {
    EXPECT_THAT(Summary(Expect(ReadBytes(form))),
                ElementsAre("8.6 bf16,fp16,fp32 23028", "7.5 fp32 6144"))
        << form;
  }
}

TEST(NvidiaCsv, KeepsTheLastSampleOfEachCardAndNamesALostOne) {
  const v1::Node node = Expect(ReadBytes(
      "index, compute_cap, temperature.gpu\n0, 12.1, 30\n1, 12.1, 31\nUnable to determine the "
      "device handle for GPU2: 0000:C1:00.0: Unknown Error\n0, 12.1, 70\n1, 12.1, 71\n"));
  ASSERT_EQ(node.devices_size(), 2);
  EXPECT_EQ(node.devices(1).telemetry().temperature_celsius(), 71);
  EXPECT_TRUE(node.devices(1).unified_memory());
  EXPECT_THAT(Problems(node), HasSubstr("0000:C1:00.0"));
}

TEST(CpuInfo, GivesOneDeviceAndTheCount) {
  const v1::Node node = Expect(ReadBytes(absl::StrCat(kCpu, kCpu)));
  EXPECT_THAT(Summary(node), ElementsAre("cpu bf16,fp32 0"));
  EXPECT_EQ(node.cpus(), 2);
  EXPECT_EQ(Expect(ReadBytes("CPU(s): 12\nModel name: X\nFlags: fpu\n   avx2\n")).cpus(), 12);
}

TEST(OtherTools, GiveDevicesToo) {
  EXPECT_THAT(Summary(Expect(ReadBytes(
                  "00:02.0 VGA compatible controller [0300]: Intel Corporation Device "
                  "[8086:7d55]\n\tSubsystem: Dell Device [1028:0c6b]\n01:00.0 0302: 10de:1eb8 (rev "
                  "a1)\n02:00.0 Bridge [0680]: NVIDIA Corporation Device [10de:22a3] (rev a1)\n"))),
              ElementsAre("intel fp32 0", "7.5 fp16,fp32 0"));
  EXPECT_THAT(Summary(Expect(ReadBytes("WARNING: low power\n"
                                       R"json({"card10": {"GFX Version": "gfx1201"},
                      "card2": {"GPU ID": "0x740f", "VRAM Total Memory (B)": "1048576"}})json"))),
              ElementsAre("gfx90a bf16,fp16,fp32 1", "gfx1201 bf16,fp16,fp32 0"));
}

constexpr std::string_view kAmdSmi = R"(CPU: 0
    SMU:
        FW_VERSION: 1.2.3
GPU: 0
    ASIC:
        MARKET_NAME: Some Instinct
        VENDOR_ID: 0x1002
        DEVICE_ID: 0x740f
        ASIC_SERIAL:
        TARGET_GRAPHICS_VERSION: gfx9010
    BUS:
        BDF: 0000:2a:00.0
    VBIOS:
        VERSION: 022.040
    DRIVER:
        VERSION: 6.8.5
    VRAM:
        SIZE: 65520 MB

GPU: 1
    ASIC:
        DEVICE_ID: XXXX
        TARGET_GRAPHICS_VERSION: gfx1201
    VRAM:
        SIZE: 16304 MB)";

TEST(AmdSmi, IsReadAsTextOrJson) {
  const std::string json = R"([
      {"gpu": 0, "asic": {"device_id": "0x740f"}, "bus": {"bdf": "0000:2a:00.0"},
       "driver": {"version": "6.8.5"}, "vram": {"size": {"value": 65520, "unit": "MB"}}},
      {"gpu": 1, "asic": {"target_graphics_version": "gfx1201"},
       "vram": {"size": {"value": 16304, "unit": "MB"}}}])";
  for (const std::string& form : {std::string(kAmdSmi), absl::StrReplaceAll(kAmdSmi, {{"  ", ""}}),
                                  json, R"({"gpu_data": )" + json + "}"}) {
    const v1::Node node = Expect(ReadBytes(form));
    ASSERT_THAT(Summary(node),
                ElementsAre("gfx90a bf16,fp16,fp32 65520", "gfx1201 bf16,fp16,fp32 16304"));
    EXPECT_EQ(node.driver_version(), "6.8.5");
    EXPECT_EQ(node.devices(0).pci_address(), "0000:2a:00.0");
  }
  for (const size_t cut : {4, 20}) {
    EXPECT_THAT(ReadBytes(kAmdSmi.substr(0, kAmdSmi.size() - cut)), IsRefusedWith("cut off"));
  }
}

TEST(ReadCapture, NeverTakesOneFormatForAnother) {
  const std::pair<const char*, const char*> cases[] = {
      {"gpu,market_name,vendor_id,driver_version\n0,MI210,0x1002,6.8.5\n", "amd-smi static"},
      {"device,Driver version,VBIOS version\ncard0,6.8.5,113\n", "rocm-smi's CSV"},
      {"Device ID,Device Name,Driver Version\n0,Max 1100,1.3\n", "xpu-smi"},
      {"name, memory.total [MiB]\nHL-225, 98304 MiB\n", "not nvidia-smi's"},
  };
  for (const auto& [content, words] : cases) EXPECT_THAT(ReadBytes(content), IsRefusedWith(words));
  for (const char* content :
       {"vendor_id: 0x15b3\ncpu: 0\n", "Model Name: Disk\nFeatures: trim\n"}) {
    EXPECT_TRUE(absl::IsNotFound(ReadBytes(content).status())) << content;
  }
}

TEST(ReadCapture, TakesBlankedOutFieldsAndALastLineWithoutItsEnd) {
  for (const std::string blank : {"", "XXXX", "****", "<redacted>", "REMOVED", "GPU-xxxx-xxxx"}) {
    const std::string forms[] = {
        "compute_cap, pci.device_id, memory.total [MiB], uuid\n8.0, " + blank + ", " + blank +
            ", " + blank,
        Xml("<serial>" + blank + "</serial>" + OfArchitecture("Ampere")),
    };
    for (const std::string& form : forms) {
      EXPECT_THAT(Summary(Expect(ReadBytes(form))), ElementsAre("8.0 bf16,fp16,fp32 0")) << form;
    }
  }
  EXPECT_EQ(Expect(ReadBytes("xx:xx.x 0302: 10de:1eb8 (rev a1)")).devices_size(), 1);
  EXPECT_EQ(Expect(ReadBytes(kCpu.substr(0, kCpu.find("\npower")))).cpus(), 1);
  EXPECT_EQ(Expect(ReadBytes("processor: 0\nflags: fpu\nprocessor: 1\nflags: fpu")).cpus(), 2);
}

TEST(ReadCapture, SaysWhatIsWrong) {
  std::string too_many = "compute_cap\n";
  for (int i = 0; i < 257; ++i) too_many += "8.0\n";
  const std::pair<std::string, const char*> cases[] = {
      {" \n", "empty"},
      {Xml("<pci>"), "line 4: the XML is malformed"},
      {"<nvidia_smi_log></nvidia_smi_log>", "no NVIDIA"},
      {"name, compute_cap\n", "no row"},
      {"name, compute_cap\nTesla T4\n", "line 2 has 1 value for 2 columns"},
      {"name, compute_cap\nTesla T4, fast\n", "compute_cap is \"fast\""},
      {"name, pci.device_id\nTesla T4, 0x1EB81\n", "pci.device_id"},
      {"gpu_name, pid, process_name\nTesla T4, 1, python\n", "processes"},
      {"Failed to initialize NVML: Driver/library version mismatch\n", "reboot"},
      {"| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15 |\n", "-q -x"},
      {"GPU 0: Tesla T4 (UUID: GPU-12", "cut off"},
      {"01:00.0 3D controller: NVIDIA Corporation TU104GL [Tesla T4]\n", "lspci -nn"},
      {R"({"card0": {"GPU ID": "0x74)", "cut off"},
      {absl::StrCat(kCpu, "processor\t: 1\n"), "last processor"},
      {too_many, "limit of 256"},
      {std::string(16 * kMiB + 1, 'x'), "limit of 16 MiB"},
  };
  for (const auto& [content, words] : cases) EXPECT_THAT(ReadBytes(content), IsRefusedWith(words));
  EXPECT_THAT(ReadCapture("/no/such/file"), IsRefusedWith("/no/such/file"));
}

TEST(ReadCapture, RefusesEveryCutThatCouldMislead) {
  const std::string xml = Xml(kA100);
  const auto expect_refusals = [](std::string_view whole, size_t from, size_t to) {
    for (size_t size = from; size < to; ++size) {
      EXPECT_THAT(ReadBytes(whole.substr(0, size)), IsRefusedWith("cut off"))
          << whole.substr(0, size);
    }
  };
  expect_refusals(xml, 5, xml.size() - 1);
  expect_refusals(kCsv, kCsv.find("Graphics") + 1, kCsv.size() - 1);
  expect_refusals(kCpu, kCpu.find('\n'), kCpu.find("bogomips"));
  expect_refusals("name, compute_cap\nRTX 5090, 12.0", 19, 31);
}

TEST(ReadCapture, LeavesInventoriesAndOtherFilesToTheCaller) {
  const char* commented =
      "# From nvidia-smi --query-gpu=name,compute_cap\ndevices:\n"
      "  - {vendor: nvidia, model: NVIDIA A10, arch: \"8.6\", memory: 24 GiB, count: 2}\n";
  for (const char* content :
       {"cpus: 4\ncpu_flags: [fpu, avx512_bf16]\n", commented,
        R"({"devices": [{"vendor": "amd", "model": "card0", "arch": "gfx90a"}]})",
        "name,age\nAda,36\n", "Tesla T4, total\n", "<?xml version=\"1.0\"?><html></html>"}) {
    const absl::Status status = ReadBytes(content).status();
    EXPECT_TRUE(absl::IsNotFound(status)) << content << status;
    EXPECT_THAT(status.message(), HasSubstr("nvidia-smi -q -x"));
  }
}

}  // namespace
}  // namespace muster
