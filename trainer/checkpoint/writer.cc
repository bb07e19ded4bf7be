#include "trainer/checkpoint/writer.h"

#include <chrono>
#include <stdexcept>
#include <utility>

namespace muster {

CheckpointWriter::CheckpointWriter(Settings settings) : settings_(std::move(settings)) {}

CheckpointWriter::~CheckpointWriter() { LeaveAdding(Phase::kAbandoned); }

void CheckpointWriter::Begin(const TrainingState& state) {
  Wait();
  phase_ = Phase::kAdding;
  waiting_.clear();
  waiting_bytes_ = 0;
  writing_ = std::async(std::launch::async, [this, state] { Write(state); });
}

void CheckpointWriter::Add(std::string_view bytes, std::shared_ptr<const void> owner) {
  std::unique_lock lock(mutex_);
  if (phase_ != Phase::kAdding) return;
  waiting_.push_back({bytes, std::move(owner)});
  waiting_bytes_ += std::ssize(bytes);
  changed_.notify_all();
  changed_.wait(lock, [this] {
    return waiting_bytes_ <= settings_.most_waiting_bytes || phase_ != Phase::kAdding;
  });
}

void CheckpointWriter::End() { LeaveAdding(Phase::kEnded); }

void CheckpointWriter::Check() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    Wait();
  }
}

void CheckpointWriter::Wait() {
  if (writing_.valid()) writing_.get();
}

void CheckpointWriter::Write(const TrainingState& state) {
  std::optional<Piece> piece;
  const auto next_bytes = [&]() -> std::optional<std::string_view> {
    piece.reset();
    piece = Take();
    return piece ? std::optional(piece->bytes) : std::nullopt;
  };
  try {
    settings_.saved(
        SaveCheckpoint(settings_.folder, settings_.identity, state, settings_.keep, next_bytes));
  } catch (...) {
    LeaveAdding(Phase::kAbandoned);
    throw;
  }
}

std::optional<CheckpointWriter::Piece> CheckpointWriter::Take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !waiting_.empty() || phase_ != Phase::kAdding; });
  if (phase_ == Phase::kAbandoned) throw std::runtime_error("the checkpoint was abandoned");
  if (waiting_.empty()) return std::nullopt;
  Piece piece = std::move(waiting_.front());
  waiting_.pop_front();
  waiting_bytes_ -= std::ssize(piece.bytes);
  changed_.notify_all();
  return piece;
}

void CheckpointWriter::LeaveAdding(Phase next) {
  const std::scoped_lock lock(mutex_);
  if (phase_ == Phase::kAdding) phase_ = next;
  changed_.notify_all();
}

}  // namespace muster
