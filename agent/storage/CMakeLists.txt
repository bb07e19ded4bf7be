target_sources(muster_agent_core PRIVATE file_cache.cc housekeeper.cc)
