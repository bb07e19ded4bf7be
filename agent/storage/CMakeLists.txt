target_sources(muster_agent_core PRIVATE courier.cc file_cache.cc housekeeper.cc)
