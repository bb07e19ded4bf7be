add_subdirectory(scheduler)

# Does no I/O.
add_library(muster_coordinator_core STATIC
    core/adaptation.cc core/cluster_blame.cc core/cluster_findings.cc
    core/accounting.cc core/admission.cc core/attempt.cc core/checkpoints.cc core/cluster.cc
    core/cluster_faults.cc core/cluster_holds.cc core/cluster_nodes.cc core/cluster_plans.cc
    core/cluster_reports.cc core/cluster_requests.cc core/cluster_schedule.cc core/diagnosis.cc
    core/hardware.cc core/history.cc core/job_folder.cc core/job_view.cc core/shares.cc core/software.cc
    core/suspicion.cc core/ticket.cc core/timeline.cc core/trainer_memory.cc core/verdict.cc
    core/missing_files.cc
    spec/job_fields.cc spec/job_file.cc spec/requirements.cc spec/scheduling.cc spec/sweep.cc
    spec/trainer.cc spec/validate.cc)
muster_use_api(muster_coordinator_core)
target_link_libraries(muster_coordinator_core
    PUBLIC muster_common muster_scheduler muster_training_options)

add_library(muster_coordinator_store STATIC
    store/backup.cc store/backup_file.cc store/blob_store.cc store/disk_space.cc store/holdings.cc
    store/access_history.cc store/blob_claims.cc store/held_trees.cc store/job_files.cc
    store/folder_watch.cc store/job_rows.cc
    store/lease.cc store/log_store.cc store/postgres.cc store/restore.cc store/roster.cc
    store/schema.cc store/sql.cc store/sqlite.cc store/state_folder.cc store/store.cc)
muster_use_api(muster_coordinator_store)
target_link_libraries(muster_coordinator_store
    PUBLIC muster_coordinator_core PRIVATE PostgreSQL::PostgreSQL SQLite3::SQLite3)

add_executable(muster-coordinator
    config_watcher.cc engine.cc job_signals.cc leadership.cc main.cc restore_command.cc server.cc
    settings.cc
    security/access.cc security/blob_permits.cc security/certificates.cc security/credentials.cc
    security/gate.cc security/serving_certificate.cc security/vault.cc
    services/agent_service.cc services/backup_service.cc services/blob_service.cc
    services/after_files.cc services/earlier_jobs.cc
    services/exec_relay.cc services/job_deletion.cc
    services/job_service.cc
    services/job_streams.cc services/listing.cc services/node_service.cc
    services/secret_service.cc services/sharing_service.cc services/submit.cc
    services/user_service.cc)
muster_use_api(muster-coordinator)
target_link_libraries(muster-coordinator PUBLIC
    muster_backup_proto muster_coordinator_store muster_health_descriptor gRPC::grpc++_reflection
    muster_users_proto OpenSSL::SSL)
add_subdirectory(http)
add_subdirectory(monitoring)
add_subdirectory(dashboard)
target_link_libraries(muster-coordinator PRIVATE muster_dashboard muster_json_logs)
add_subdirectory(retention)
add_subdirectory(setup)
install(TARGETS muster-coordinator)
