#include "agent/supervisor/protocol.h"

#include <charconv>

namespace muster::supervisor {
namespace {

constexpr std::string_view kPlanTag = "muster-plan-1";

// Takes fields off the front of a text. Once one is missing or malformed, ok() stays false.
class Fields {
 public:
  Fields(std::string_view text, char terminator) : rest_(text), terminator_(terminator) {}

  bool ok() const { return ok_; }

  std::string Text() {
    const size_t end = rest_.find(terminator_);
    ok_ = ok_ && end != std::string_view::npos;
    if (!ok_) return "";
    std::string field(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return field;
  }

  int Number() {
    const std::string text = Text();
    int value = 0;
    ok_ = ok_ && std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
    return value;
  }

  std::vector<std::string> List() {
    std::vector<std::string> items;
    for (int count = Number(); count > 0 && ok_; --count) items.push_back(Text());
    return items;
  }

 private:
  std::string_view rest_;
  char terminator_;
  bool ok_ = true;
};

void ApplyLine(const std::string& line, Journal& journal) {
  journal.signalled |= line + '\n' == kSignalledLine;
  journal.done |= line + '\n' == kDoneLine;
  const std::string terminated = line + ' ';
  Fields words(terminated, ' ');
  const std::string kind = words.Text();
  if (kind == "log-error") journal.log_error = words.Number();
  if (kind != "exit") return;
  const RankExit exit = {words.Number(), words.Number(), words.Number()};
  if (exit.code == 0) return;
  if (!journal.signalled && !journal.failure) journal.failure = exit;
  if (journal.signalled && journal.signalled_exit_code == 0) {
    journal.signalled_exit_code = exit.code;
  }
}

}  // namespace

std::string EncodePlan(const Plan& plan) {
  std::string bytes;
  const auto add = [&](std::string_view field) { bytes.append(field).push_back('\0'); };
  const auto add_list = [&](const std::vector<std::string>& items) {
    add(std::to_string(items.size()));
    for (const std::string& item : items) add(item);
  };
  add(kPlanTag);
  add(std::to_string(plan.grace_ms));
  add(std::to_string(plan.lock_count));
  add(plan.workdir);
  add_list(plan.command);
  add_list(plan.environment);
  add(std::to_string(plan.ranks.size()));
  for (const Plan::Rank& rank : plan.ranks) {
    add(std::to_string(rank.number));
    add_list(rank.environment);
    add(std::to_string(rank.cpus.size()));
    for (const int cpu : rank.cpus) add(std::to_string(cpu));
  }
  return bytes;
}

std::optional<Plan> DecodePlan(std::string_view bytes) {
  Fields fields(bytes, '\0');
  if (fields.Text() != kPlanTag) return std::nullopt;
  Plan plan = {fields.Number(), fields.Number(), fields.Text(), fields.List(), fields.List()};
  for (int count = fields.Number(); count > 0 && fields.ok(); --count) {
    plan.ranks.push_back({fields.Number(), fields.List()});
    for (int cpus = fields.Number(); cpus > 0 && fields.ok(); --cpus) {
      plan.ranks.back().cpus.push_back(fields.Number());
    }
  }
  if (!fields.ok() || plan.command.empty()) return std::nullopt;
  return plan;
}

std::string ExitLine(const RankExit& exit) {
  return "exit " + std::to_string(exit.rank) + " " + std::to_string(exit.code) + " " +
         std::to_string(exit.signal) + "\n";
}

std::string LogErrorLine(int error) { return "log-error " + std::to_string(error) + "\n"; }

Journal ParseJournal(std::string_view text) {
  Journal journal;
  Fields lines(text, '\n');
  for (std::string line = lines.Text(); lines.ok(); line = lines.Text()) ApplyLine(line, journal);
  return journal;
}

}  // namespace muster::supervisor
