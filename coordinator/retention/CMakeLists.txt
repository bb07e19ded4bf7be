target_sources(muster-coordinator PRIVATE
    collector.cc collector_jobs.cc disk_shares.cc disk_usage.cc held_blobs.cc history.cc
    job_changes.cc retention_clock.cc)
