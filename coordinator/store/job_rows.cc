#include "coordinator/store/job_rows.h"

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "common/rpc/serialize.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "google/protobuf/util/field_mask_util.h"

namespace muster {
namespace {

// A smaller spec costs no page more in the job's own row.
constexpr size_t kLargestInlineSpec = 1024;

// Without a copy of what it leaves out.
JobRecord WithoutSpecAndAttempts(const JobRecord& job) {
  using google::protobuf::util::FieldMaskUtil;
  static const google::protobuf::FieldMask kRest = [] {
    auto mask = FieldMaskUtil::GetFieldMaskForAllFields<JobRecord>();
    auto& paths = *mask.mutable_paths();
    for (const char* apart : {"spec", "attempts"}) paths.erase(std::ranges::find(paths, apart));
    return mask;
  }();
  JobRecord rest;
  FieldMaskUtil::MergeMessageTo(job, kRest, {}, &rest);
  return rest;
}

sql::Value EndOf(const JobRecord& job) {
  return IsFinal(job) ? sql::Value(absl::ToUnixMicros(FromProto(job.end_time()))) : sql::Value();
}

void PutJobsOwnRow(sql::Database& database, const JobRecord& job, const JobRecord& row) {
  database.Change(
      "INSERT INTO jobs VALUES (?, ?, ?, nullif(?, ''), ?, ?, ?, nullif(?, ''), nullif(?, ''), ?, "
      "?) ON CONFLICT (sequence) DO UPDATE SET state = excluded.state, record = excluded.record, "
      "end_micros = excluded.end_micros, collected = excluded.collected",
      {job.sequence(), job.id(), job.owner(), job.request_id(), job.spec().name(),
       int64_t{job.state()}, sql::Blob{row.SerializeAsString()}, job.sweep().id(),
       job.sweep().name(), EndOf(job), int64_t{job.collected()}});
  for (const auto& [key, value] : job.spec().tags()) {
    database.Change("INSERT INTO job_tags VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                    {key, value, job.sequence()});
  }
}

}  // namespace

absl::Status DamagedRecord(const sql::Database& database) {
  return absl::DataLossError(absl::StrCat("the store ", database.name(),
                                          " holds a damaged record; restore it from a backup"));
}

absl::StatusOr<JobRecord> ReadJobRows(sql::Database& database, std::string_view row) {
  JobRecord job;
  if (!job.ParseFromString(row)) return DamagedRecord(database);
  const int apart = job.attempts_apart();
  if (job.has_spec() && apart == 0) return job;
  const auto last = std::exchange(*job.mutable_attempts(), {});
  bool is_intact = true;
  const auto take = [&](const sql::Row& part) {
    return is_intact = part.Integer(0) == 0 ? job.mutable_spec()->ParseFromString(part.Bytes(1))
                                            : job.add_attempts()->ParseFromString(part.Bytes(1));
  };
  RETURN_IF_ERROR(database.Run(
      "SELECT part, record FROM job_parts WHERE sequence = ? AND part >= ? ORDER BY part",
      {job.sequence(), int64_t{job.has_spec()}}, take));
  if (!is_intact || !job.has_spec() || job.attempts_size() != apart) return DamagedRecord(database);
  job.mutable_attempts()->MergeFrom(last);
  job.clear_attempts_apart();
  return job;
}

void JobRowWriter::Put(sql::Database& database, const JobRecord& job) {
  const bool is_spec_apart = job.spec().ByteSizeLong() > kLargestInlineSpec;
  const int apart = std::max(job.attempts_size() - 1, 0);
  if (!is_spec_apart && apart == 0) {
    written_.erase(job.sequence());
    return PutJobsOwnRow(database, job, job);
  }
  std::vector<size_t>& hashes = written_[job.sequence()];
  hashes.resize(apart + 1);
  const auto put_part = [&](int64_t part, const google::protobuf::MessageLite& content) {
    const std::string bytes = SerializeDeterministically(content);
    const size_t hash = absl::HashOf(bytes);
    if (std::exchange(hashes[part], hash) == hash) return;
    database.Change(
        "INSERT INTO job_parts VALUES (?, ?, ?) "
        "ON CONFLICT (sequence, part) DO UPDATE SET record = excluded.record",
        {job.sequence(), part, sql::Blob{bytes}});
  };
  JobRecord row = WithoutSpecAndAttempts(job);
  is_spec_apart ? put_part(0, job.spec()) : row.mutable_spec()->CopyFrom(job.spec());
  for (int i = 0; i < apart; ++i) put_part(i + 1, job.attempts(i));
  row.set_attempts_apart(apart);
  if (!job.attempts().empty()) *row.add_attempts() = LastAttempt(job);
  PutJobsOwnRow(database, job, row);
  if (IsFinal(job)) written_.erase(job.sequence());
}

void DeleteJobRows(sql::Database& database, const JobRecord& job) {
  for (const auto& [key, value] : job.spec().tags()) {
    database.Change("DELETE FROM job_tags WHERE key = ? AND value = ? AND sequence = ?",
                    {key, value, job.sequence()});
  }
  database.Change("DELETE FROM job_parts WHERE sequence = ?", {job.sequence()});
  database.Change("DELETE FROM jobs WHERE sequence = ?", {job.sequence()});
}

void IndexJobsEnd(sql::Database& database, const JobRecord& job) {
  database.Change("UPDATE jobs SET end_micros = ?, collected = ? WHERE sequence = ?",
                  {EndOf(job), int64_t{job.collected()}, job.sequence()});
}

}  // namespace muster
