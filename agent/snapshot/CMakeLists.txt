target_sources(muster_agent_core PRIVATE
    cut.cc folder_scanner.cc open_files.cc overtime.cc read_watch.cc settling.cc snapshotter.cc
    unfinished.cc uploader.cc)
