#include "trainer/data/dataset/prepare.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <filesystem>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/training/data_format.h"
#include "common/training/input_error.h"
#include "trainer/data/dataset/columns.h"
#include "trainer/data/dataset/csv.h"
#include "trainer/data/dataset/layout.h"
#include "trainer/data/dataset/packer.h"
#include "trainer/data/dataset/shuffle.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kLeastTextTokens = 64;
constexpr int64_t kLeastHeldOutTokens = 16;
constexpr double kRoundBytes = 1 << 20;  // Of the file, for each thread.
constexpr int kMostThreads = 32;
constexpr auto kReportInterval = std::chrono::seconds(10);

// A passage, a line of JSON or a row of CSV.
struct Piece {
  int64_t line = 0;
  std::string text = {};
  Json row;
  Example example = {};
  std::exception_ptr failure = {};
};

DataFormat FormatOf(const TrainerOptions& options) {
  return options.data_format != DataFormat::kAuto ? options.data_format
                                                  : FormatByName(options.data);
}

Json ParseRow(std::string_view line) {
  if (absl::StripAsciiWhitespace(line).starts_with('[') ||
      absl::StripAsciiWhitespace(line) == "{") {
    throw InputError(
        "JSON Lines has one whole object on each line: `jq -c '.[]'` converts a list of "
        "them, and `jq -c .` indented ones");
  }
  // The parser passes over a byte-order mark, which a line has where files were joined.
  Json row = ParseJson(line, "the row");
  if (!row.is_object()) throw InputError(R"(the row must be an object such as {"text": "..."})");
  return row;
}

class Preparation {
 public:
  Preparation(TextFile& file, const TrainerOptions& options, const TextEncoder& encoder,
              const DatasetSettings& settings, double most_share, TokenStore& store)
      : file_(file),
        options_(options),
        encoder_(encoder),
        settings_(settings),
        most_share_(most_share),
        store_(store) {}

  void Run() {
    const DataFormat format = FormatOf(options_);
    Layout layout = format == DataFormat::kText  ? PrepareText()
                    : format == DataFormat::kCsv ? PrepareCsv()
                                                 : PrepareJsonLines();
    layout.notes_offset = store_.size();
    for (const std::string& note : notes_) store_.Append<char>(options_.data + ": " + note + "\n");
    store_.Append<Layout>({&layout, 1});
  }

 private:
  // Reads pieces in order, encodes them on several threads, and hands them on in order.
  void Process(const std::function<std::optional<Piece>()>& read,
               const std::function<void(Piece&)>& encode, const std::function<void(Piece&)>& take) {
    const int threads = std::clamp(settings_.threads, 1, kMostThreads);
    const double round_share = kRoundBytes * threads / std::max<double>(file_.status().st_size, 1);
    for (bool has_more = true; has_more;) {
      std::vector<Piece> pieces;
      const double round_end = file_.share_read() + round_share;
      try {
        while (has_more && file_.share_read() < round_end) {
          std::optional<Piece> piece = read();
          has_more = piece && file_.share_read() <= most_share_;
          if (piece) pieces.push_back(std::move(*piece));
        }
      } catch (const InputError&) {  // An earlier row's fault comes first.
        pieces.push_back({.failure = std::current_exception()});
      }
      EncodeAll(pieces, threads, encode);
      for (Piece& piece : pieces) {
        if (piece.failure) std::rethrow_exception(piece.failure);
        take(piece);
      }
      ReportProgress();
    }
  }

  static void EncodeAll(std::vector<Piece>& pieces, size_t threads,
                        const std::function<void(Piece&)>& encode) {
    std::atomic<size_t> next = 0;
    const auto work = [&] {
      for (size_t i = next++; i < pieces.size(); i = next++) {
        try {
          if (!pieces[i].failure) encode(pieces[i]);
        } catch (...) {
          pieces[i].failure = std::current_exception();
          next = pieces.size();
        }
      }
    };
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min(threads, pieces.size())) helpers.emplace_back(work);
    work();
  }

  void ReportProgress() {
    if (!settings_.report || Clock::now() - reported_ < kReportInterval) return;
    reported_ = Clock::now();
    settings_.report("reading " + options_.data + ": " +
                     std::to_string(static_cast<int>(100 * file_.share_read())) + "%");
  }

  Layout PrepareText() {
    for (const char* name :
         {"text_column", "prompt_column", "completion_column", "messages_column", "packing"}) {
      if (!options_.given.contains(name) ||
          (name == std::string_view("packing") && options_.packing))
        continue;
      throw InputError(std::string(name) + " applies only to JSON Lines and CSV, and " +
                       options_.data + " is read as plain text: remove it, or set data_format");
    }
    Layout layout;
    const auto append = [&](const std::vector<Token>& tokens) {
      for (const Token token : tokens) layout.fingerprint = Mix(layout.fingerprint, token);
      store_.Append<Token>(tokens);
    };
    const Tokenizer& tokenizer = encoder_.tokenizer();
    append(tokenizer.prefix());
    int64_t passages = 0;
    bool is_blank = true;
    Process(
        [&]() -> std::optional<Piece> {
          if (file_.AtEnd()) return std::nullopt;
          return Piece{.line = passages++, .text = file_.ReadPassage()};
        },
        [&](Piece& piece) {
          using Place = Tokenizer::Place;
          tokenizer.Append(piece.text, piece.line == 0 ? Place::kStart : Place::kContinuation,
                           piece.example.tokens);
        },
        [&](Piece& piece) {
          if (piece.line == 0 && piece.text.starts_with("{\"") &&
              options_.data_format == DataFormat::kAuto) {
            notes_.emplace_back(
                "read as plain text; if it is JSON Lines, set `data_format: jsonl`");
          }
          is_blank = is_blank && IsBlankText(piece.text);
          append(piece.example.tokens);
        });
    if (!options_.is_tiny()) append({encoder_.end_token()});

    const int64_t tokens = store_.size() / static_cast<int64_t>(sizeof(Token));
    if (is_blank && file_.AtEnd()) {
      throw InputError(options_.data + " is empty or blank: data must name a file with text in it");
    }
    if (tokens < kLeastTextTokens) {
      throw InputError(options_.data + " is too short to train on: it has " +
                       std::to_string(tokens) + (options_.is_tiny() ? " bytes" : " tokens") +
                       " and needs at least " + std::to_string(kLeastTextTokens));
    }
    if (options_.validation_split > 0) {
      layout.validation_tokens =
          std::max<int64_t>(kLeastHeldOutTokens, tokens * options_.validation_split);
    }
    const int64_t length = options_.sequence_length;
    layout.training_tokens = tokens - layout.validation_tokens;
    layout.training_rows = (layout.training_tokens + length - 1) / length;
    layout.validation_rows = (layout.validation_tokens + length - 2) / length;
    return layout;
  }

  Layout PrepareCsv() {
    CsvDataset csv(file_, options_);
    if (csv.titles() > 0) {
      notes_.push_back("the header is line " + std::to_string(csv.line()) +
                       "; what is above it is skipped");
    }
    return PrepareTable(csv.header(), csv.line(), [&]() -> std::optional<Piece> {
      Json row = csv.ReadRow();
      if (row.is_null()) return std::nullopt;
      return Piece{.line = csv.line(), .row = std::move(row)};
    });
  }

  Layout PrepareJsonLines() {
    const auto read = [&]() -> std::optional<Piece> {
      while (std::optional<std::string> line = file_.ReadLine()) {
        if (!IsBlankText(*line)) return Piece{.line = file_.line(), .text = std::move(*line)};
      }
      return std::nullopt;
    };
    std::optional<Piece> first = read();
    if (!first) throw InputError(options_.data + " is empty: it needs a JSON object on each line");
    std::vector<std::string> names;
    AtLine(first->line, [&] { first->row = ParseRow(first->text); });
    for (const auto& member : first->row.items()) names.push_back(member.key());
    return PrepareTable(names, first->line,
                        [&] { return first ? std::exchange(first, std::nullopt) : read(); });
  }

  Layout PrepareTable(const std::vector<std::string>& names, int64_t names_line,
                      const std::function<std::optional<Piece>()>& read) {
    const std::optional<Columns> columns = Columns::Choose(options_, names);
    if (!columns) file_.FailAt(names_line, Columns::ExplainAbsence(options_, names));
    if (names.size() > columns->names().size()) {
      notes_.push_back("of its columns, training uses " + absl::StrJoin(columns->names(), " and "));
    }
    Packer packer(options_, columns->is_text(), store_);
    Process(
        read,
        [&](Piece& piece) {
          AtLine(piece.line, [&] {
            const Json row = piece.row.is_null() ? ParseRow(piece.text) : std::move(piece.row);
            piece.example = columns->Encode(row, encoder_, options_.sequence_length + 1);
          });
        },
        [&](Piece& piece) { packer.Add(std::move(piece.example), piece.line); });
    const size_t earlier_notes = notes_.size();
    const Layout layout = packer.Finish(notes_);
    if (layout.training_rows > 0 || !file_.AtEnd()) return layout;
    throw InputError(options_.data + " has nothing to train on: " +
                     (notes_.size() > earlier_notes ? notes_.back() : "add rows below the header"));
  }

  void AtLine(int64_t line, const std::function<void()>& action) const {
    try {
      action();
    } catch (const InputError& error) {
      file_.FailAt(line, error.what());
    }
  }

  TextFile& file_;
  const TrainerOptions& options_;
  const TextEncoder& encoder_;
  const DatasetSettings& settings_;
  double most_share_;
  TokenStore& store_;
  std::vector<std::string> notes_;
  Clock::time_point reported_ = Clock::now();
};

}  // namespace

void PrepareData(TextFile& file, const TrainerOptions& options, const TextEncoder& encoder,
                 const DatasetSettings& settings, double most_share, TokenStore& store) {
  Preparation(file, options, encoder, settings, most_share, store).Run();
}

}  // namespace muster
