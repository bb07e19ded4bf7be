target_sources(muster-coordinator PRIVATE collector.cc held_blobs.cc history.cc job_changes.cc)
