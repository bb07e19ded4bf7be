target_sources(muster_common PRIVATE digest.cc scan.cc transfer.cc tree.cc unpack.cc)
