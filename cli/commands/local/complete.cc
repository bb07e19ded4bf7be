// Answers a shell, which gives the words before its cursor after `--`. The answer is "files", or
// else "words" and a line for each: the word, a tab, and what it means.
#include <map>
#include <thread>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "cli/parser/flags.h"

namespace muster::cli {
namespace {

constexpr int kJobsSuggested = 200;
constexpr absl::Duration kClusterPatience = absl::Seconds(2);

// Words, with what they mean.
using Suggestions = std::map<std::string, std::string>;

// Where the cursor stands.
struct Cursor {
  const Command* command = &RootCommand();
  const Parameter* flag = nullptr;  // It still lacks its value.
  int positional_words = 0;
  bool is_after_dashes = false;
  std::string config;
  std::string first_word;  // Of the positional ones: a job, where metrics follow.
};

std::vector<std::string> NamesOf(const Parameter& flag) { return absl::StrSplit(flag.names, ','); }

const Parameter* FindFlag(const Command& command, std::string_view name) {
  const auto found = std::ranges::find_if(command.parameters, [&](const Parameter& parameter) {
    return parameter.IsFlag() && std::ranges::count(NamesOf(parameter), name) > 0;
  });
  return found == command.parameters.end() ? nullptr : &*found;
}

const Parameter* NextPositional(const Cursor& cursor) {
  int index = 0;
  for (const Parameter& parameter : cursor.command->parameters) {
    if (parameter.IsFlag()) continue;
    if (index++ == cursor.positional_words || parameter.count == Parameter::Count::kAny) {
      return &parameter;
    }
  }
  return nullptr;
}

// The shell hands over words as they were typed.
std::string Unquoted(const std::string& word) {
  std::string text = absl::StrReplaceAll(word, {{"\"", ""}, {"'", ""}, {"\\ ", " "}});
  const char* home = std::getenv("HOME");
  if (home != nullptr && text.starts_with("~/")) text.replace(0, 1, home);
  return text;
}

void Advance(const std::string& word, Cursor& cursor) {
  const Parameter* taker = std::exchange(cursor.flag, nullptr);
  std::string value = word;
  const auto& inner = cursor.command->subcommands;
  if (taker == nullptr && word.starts_with('-') && word != "-") {
    cursor.is_after_dashes |= word == "--";
    const size_t equals = word.find('=');
    taker = FindFlag(*cursor.command, word.substr(0, equals));
    if (taker == nullptr || taker->value_name.empty()) return;
    if (equals == std::string::npos) {
      cursor.flag = taker;
      return;
    }
    value = word.substr(equals + 1);
  } else if (taker == nullptr) {
    if (const auto named = std::ranges::find(inner, word, &Command::name); named != inner.end()) {
      cursor.command = &*named;
      return;
    }
    if (cursor.positional_words++ == 0) cursor.first_word = Unquoted(word);
  }
  if (taker != nullptr && taker->names == "--config") cursor.config = Unquoted(value);
}

absl::Status SuggestJobs(const Client& client, Completion kind, bool with_ids,
                         Suggestions& suggestions) {
  v1::ListJobsRequest filter;
  if (kind == Completion::kUnfinishedJobsAndSweeps) filter.add_states(Name(JobState::kPending));
  if (kind == Completion::kUnfinishedJobsAndSweeps || kind == Completion::kRunningJobs) {
    filter.add_states(Name(JobState::kRunning));
  }
  ASSIGN_OR_RETURN(const v1::ListJobsResponse list, client.ListJobs(filter, kJobsSuggested));
  for (const v1::Job& job : list.jobs()) {
    if (kind != Completion::kSweeps) {
      suggestions.try_emplace(job.name(), job.state());
      if (with_ids) suggestions[job.id()] = job.name() + ", " + job.state();
    }
    if (!job.has_sweep() || kind == Completion::kJobs || kind == Completion::kRunningJobs) continue;
    suggestions.try_emplace(job.sweep().name(), "a sweep");
    if (with_ids) suggestions[job.sweep().id()] = "the sweep " + job.sweep().name();
  }
  return absl::OkStatus();
}

absl::Status SuggestFromCluster(const Cursor& cursor, Completion kind, bool with_ids,
                                Suggestions& suggestions) {
  // A shell must not hang on a cluster that does not answer.
  std::thread([] {
    absl::SleepFor(kClusterPatience);
    std::_Exit(0);
  }).detach();
  ASSIGN_OR_RETURN(const Client client,
                   Client::FromConfig(cursor.config, {.connect_patience = absl::ZeroDuration()}));
  if (kind == Completion::kNodes) {
    ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client.ListNodes());
    for (const v1::Node& node : list.nodes()) suggestions[node.name()] = node.state();
  } else if (kind == Completion::kQueues) {
    ASSIGN_OR_RETURN(const v1::ListQueuesResponse list, client.ListQueues());
    for (const v1::Queue& queue : list.queues()) suggestions[queue.name()] = "a queue";
  } else if (kind == Completion::kSecrets) {
    ASSIGN_OR_RETURN(const v1::ListSecretsResponse list, client.ListSecrets());
    for (const v1::Secret& secret : list.secrets()) suggestions[secret.name()] = "a secret";
  } else if (kind == Completion::kMetrics) {
    ASSIGN_OR_RETURN(const v1::Job job, client.Get(cursor.first_word));
    for (const auto& [name, value] : job.progress().metrics())
      suggestions[name] = absl::StrCat(value);
  } else {
    return SuggestJobs(client, kind, with_ids, suggestions);
  }
  return absl::OkStatus();
}

Suggestions SuggestFlagsOrCommands(const Command& command, bool wants_flags) {
  Suggestions suggestions;
  if (!wants_flags) {
    for (const Command& inner : command.subcommands) {
      if (!inner.summary.empty()) suggestions[inner.name] = inner.summary;
    }
    return suggestions;
  }
  suggestions["--help"] = "Describe this command";
  for (const Parameter& parameter : command.parameters) {
    if (!parameter.IsFlag() || parameter.help.empty()) continue;
    for (const std::string& name : NamesOf(parameter)) suggestions[name] = parameter.help;
  }
  return suggestions;
}

Result Complete(const std::vector<std::string>& words, const ClusterConfig& /*cluster*/) {
  Cursor cursor;
  for (size_t i = 0; i + 1 < words.size(); ++i) Advance(words[i], cursor);
  std::string typed = words.empty() ? "" : words.back();
  std::string settled;  // The part of the word before what is being completed.
  const auto settle_through = [&](size_t index) {
    settled += typed.substr(0, index + 1);
    typed.erase(0, index + 1);
  };
  if (const size_t equals = typed.find('=');
      cursor.flag == nullptr && typed.starts_with("--") && equals != std::string::npos) {
    cursor.flag = FindFlag(*cursor.command, typed.substr(0, equals));
    if (cursor.flag != nullptr) settle_through(equals);
  }
  const bool wants_flags = cursor.flag == nullptr && typed.starts_with('-');
  const Parameter* parameter = cursor.flag != nullptr ? cursor.flag : NextPositional(cursor);
  if (wants_flags) parameter = nullptr;
  if (cursor.is_after_dashes ||
      (parameter != nullptr && parameter->completion == Completion::kFiles)) {
    return Print("files\n");
  }

  Suggestions suggestions;
  if (parameter == nullptr) {
    suggestions = SuggestFlagsOrCommands(*cursor.command, wants_flags);
  } else if (parameter->completion != Completion::kNothing) {
    // Ids would crowd out the names until one is begun.
    SuggestFromCluster(cursor, parameter->completion, !typed.empty(), suggestions).IgnoreError();
  } else {
    if (parameter->value_name == "A,B" && typed.find(',') != std::string::npos) {
      settle_through(typed.rfind(','));
    }
    for (const std::string& choice : parameter->choices) suggestions[choice] = "";
  }
  std::string answer = "words\n";
  for (const auto& [word, meaning] : suggestions) {
    if (!word.starts_with(typed) || Printable(word) != word) continue;
    absl::StrAppend(&answer, settled, word, meaning.empty() ? "" : "\t", Printable(meaning), "\n");
  }
  return Print(answer);
}

}  // namespace

Command CompleteCommand() {
  const auto to = std::make_shared<std::vector<std::string>>();
  // Such a word may be any file's name, and so need not be UTF-8.
  const auto take = [to](Text word) {
    to->push_back(word);
    return absl::OkStatus();
  };
  return {
      .name = "complete", .after_dashes = take, .run = Bind(Complete, to), .uses_cluster = false};
}

}  // namespace muster::cli
