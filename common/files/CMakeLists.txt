target_sources(muster_common PRIVATE
    blob_folder.cc digest.cc digest_cache.cc ignore.cc partial_file.cc scan.cc transfer.cc tree.cc
    credentials.cc file_kinds.cc git_excludes.cc git_index.cc
    left_out.cc snapshot.cc unpack.cc workdir_scan.cc)
