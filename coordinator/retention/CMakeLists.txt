target_sources(muster-coordinator PRIVATE collector.cc held_blobs.cc job_changes.cc)
