add_library(muster_discovery STATIC
    amd.cc archive.cc capture.cc chips.cc gpu.cc intel.cc jetson.cc kfd.cc pci.cc sysfs.cc tree.cc
    formats/cpuinfo.cc formats/lspci.cc formats/nvidia_csv.cc formats/nvidia_list.cc
    formats/nvidia_report.cc formats/nvidia_xml.cc formats/rocm_smi.cc formats/sysfs_tree.cc
    formats/amd_smi.cc formats/other_tools.cc formats/text.cc)
muster_use_api(muster_discovery)
target_link_libraries(muster_discovery
    PUBLIC muster_common
    PRIVATE LibArchive::LibArchive nlohmann_json::nlohmann_json pugixml::pugixml)
