target_sources(muster-coordinator PRIVATE collector.cc)
