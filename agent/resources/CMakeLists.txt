target_sources(muster_agent_core PRIVATE disk_guard.cc memory_guard.cc tenants.cc)
