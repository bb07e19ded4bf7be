// Shell completion. Each shell's script hands the words before the cursor to `muster complete`,
// which answers "files", or else "words" and a line for each: the word, a tab, and what it means.
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "cli/commands/command_table.h"
#include "cli/commands/commands.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::cli {
namespace {

constexpr int kJobsOffered = 200;
constexpr absl::Duration kClusterPatience = absl::Seconds(2);

constexpr std::string_view kBash = R"sh(_muster() {
  local line=${COMP_LINE:0:COMP_POINT} words=() answer=() i piece word
  # Bash splits words at = and : too; put those together again.
  for ((i = 0; i <= COMP_CWORD; i++)); do
    if ((i == 0)) || [[ $line == [[:space:]]* ]]; then words+=(""); fi
    line=${line#"${line%%[![:space:]]*}"}
    if ((i == COMP_CWORD)); then piece=$line; else piece=${COMP_WORDS[i]}; fi
    words[-1]+=$piece
    line=${line#"$piece"}
  done
  mapfile -t answer < <("${words[0]/#\~/$HOME}" complete -- "${words[@]:1}" 2>/dev/null)
  COMPREPLY=()
  if [[ ${answer[0]-} == files ]]; then compopt -o default; fi
  for word in "${answer[@]:1}"; do
    word=${word%%$'\t'*}
    word=${word#"${words[-1]%"$2"}"}
    if [[ $word == *[^[:alnum:],=._/-]* ]]; then printf -v word %q "$word"; fi
    COMPREPLY+=("$word")
  done
}
complete -F _muster muster
)sh";

constexpr std::string_view kZsh = R"sh(#compdef muster
_muster() {
  local -a answer offers
  answer=("${(@f)$(${words[1]/#\~/$HOME} complete -- "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  if [[ $answer[1] == files ]]; then
    compset -P '--*='
    _files
  else
    offers=("${(@)answer[2,-1]//:/\\:}")
    offers=("${(@)offers/$'\t'/:}")
    _describe muster offers
  fi
}
if [[ $funcstack[1] == _muster ]]; then _muster "$@"; else compdef _muster muster; fi
)sh";

constexpr std::string_view kFish = R"sh(function __muster_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l program (string replace -r '^~' $HOME -- $words[1])
    set -l answer ($program complete -- $words[2..] "$current" 2>/dev/null)
    if test "$answer[1]" = files
        __fish_complete_path (string replace -r -- '^--[^=]*=' '' "$current")
    else
        string join \n -- $answer[2..]
    end
end
complete -c muster -f -a '(__muster_complete)'
)sh";

// Words, with what they mean.
using Offers = std::map<std::string, std::string>;

// Where the cursor stands.
struct Place {
  const Command* command = &RootCommand();
  const Parameter* flag = nullptr;  // It still lacks its value.
  int positional_words = 0;
  bool is_after_dashes = false;
  Arguments arguments;
};

std::vector<std::string> NamesOf(const Parameter& flag) { return absl::StrSplit(flag.names, ','); }

const Parameter* FindFlag(const Command& command, std::string_view name) {
  const auto found = std::ranges::find_if(command.parameters, [&](const Parameter& parameter) {
    return parameter.IsFlag() && std::ranges::count(NamesOf(parameter), name) > 0;
  });
  return found == command.parameters.end() ? nullptr : &*found;
}

const Parameter* NextPositional(const Place& place) {
  int index = 0;
  for (const Parameter& parameter : place.command->parameters) {
    if (parameter.IsFlag()) continue;
    if (index++ == place.positional_words || parameter.count == Parameter::Count::kAny) {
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

void Pass(const std::string& word, Place& place) {
  const Parameter* taker = std::exchange(place.flag, nullptr);
  std::string value = word;
  const auto& inner = place.command->subcommands;
  if (taker == nullptr && word.starts_with('-') && word != "-") {
    place.is_after_dashes |= word == "--";
    const size_t equals = word.find('=');
    taker = FindFlag(*place.command, word.substr(0, equals));
    if (taker == nullptr || taker->value_name.empty()) return;
    if (equals == std::string::npos) {
      place.flag = taker;
      return;
    }
    value = word.substr(equals + 1);
  } else if (taker == nullptr) {
    if (const auto named = std::ranges::find(inner, word, &Command::name); named != inner.end()) {
      place.command = &*named;
      return;
    }
    taker = NextPositional(place);
    ++place.positional_words;
  }
  if (taker != nullptr) taker->take(place.arguments, Unquoted(value)).IgnoreError();
}

absl::Status OfferJobs(const Client& client, Offer offer, bool with_ids, Offers& offers) {
  v1::ListJobsRequest filter;
  if (offer == Offer::kUnfinishedJobsAndSweeps) filter.add_states("pending");
  if (offer == Offer::kUnfinishedJobsAndSweeps || offer == Offer::kRunningJobs) {
    filter.add_states("running");
  }
  ASSIGN_OR_RETURN(const v1::ListJobsResponse list, client.ListJobs(filter, kJobsOffered));
  for (const v1::Job& job : list.jobs()) {
    if (offer != Offer::kSweeps) {
      offers.try_emplace(job.name(), job.state());
      if (with_ids) offers[job.id()] = job.name() + ", " + job.state();
    }
    if (!job.has_sweep() || offer == Offer::kJobs || offer == Offer::kRunningJobs) continue;
    offers.try_emplace(job.sweep().name(), "a sweep");
    if (with_ids) offers[job.sweep().id()] = "the sweep " + job.sweep().name();
  }
  return absl::OkStatus();
}

absl::Status OfferFromCluster(const Arguments& arguments, Offer offer, bool with_ids,
                              Offers& offers) {
  // A shell must not hang on a cluster that does not answer.
  std::thread([] {
    absl::SleepFor(kClusterPatience);
    std::_Exit(0);
  }).detach();
  ASSIGN_OR_RETURN(
      const Client client,
      Client::FromConfig(arguments.config, {.connect_patience = absl::ZeroDuration()}));
  if (offer == Offer::kNodes) {
    ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client.ListNodes());
    for (const v1::Node& node : list.nodes()) offers[node.name()] = node.state();
  } else if (offer == Offer::kQueues) {
    ASSIGN_OR_RETURN(const v1::ListQueuesResponse list, client.ListQueues());
    for (const v1::Queue& queue : list.queues()) offers[queue.name()] = "a queue";
  } else if (offer == Offer::kSecrets) {
    ASSIGN_OR_RETURN(const v1::ListSecretsResponse list, client.ListSecrets());
    for (const v1::Secret& secret : list.secrets()) offers[secret.name()] = "a secret";
  } else if (offer == Offer::kMetrics) {
    ASSIGN_OR_RETURN(const v1::Job job, client.Get(arguments.job));
    for (const auto& [name, value] : job.progress().metrics()) offers[name] = absl::StrCat(value);
  } else {
    return OfferJobs(client, offer, with_ids, offers);
  }
  return absl::OkStatus();
}

Offers OfferFlagsOrCommands(const Command& command, bool wants_flags) {
  Offers offers;
  if (!wants_flags) {
    for (const Command& inner : command.subcommands) {
      if (!inner.summary.empty()) offers[inner.name] = inner.summary;
    }
    return offers;
  }
  offers["--help"] = "Describe this command";
  for (const Parameter& parameter : command.parameters) {
    if (!parameter.IsFlag() || parameter.help.empty()) continue;
    for (const std::string& name : NamesOf(parameter)) offers[name] = parameter.help;
  }
  return offers;
}

}  // namespace

Result Completion(const Arguments& arguments) {
  if (arguments.name == "bash") return Print(kBash);
  if (arguments.name == "zsh") return Print(kZsh);
  if (arguments.name == "fish") return Print(kFish);
  return absl::InvalidArgumentError("the shell must be bash, zsh or fish, not " +
                                    Quoted(arguments.name));
}

Result Complete(const Arguments& arguments) {
  const std::vector<std::string>& words = arguments.new_job.command;
  Place place;
  for (size_t i = 0; i + 1 < words.size(); ++i) Pass(words[i], place);
  std::string typed = words.empty() ? "" : words.back();
  std::string settled;  // The part of the word before what is being completed.
  const auto settle_through = [&](size_t index) {
    settled += typed.substr(0, index + 1);
    typed.erase(0, index + 1);
  };
  if (const size_t equals = typed.find('=');
      place.flag == nullptr && typed.starts_with("--") && equals != std::string::npos) {
    place.flag = FindFlag(*place.command, typed.substr(0, equals));
    if (place.flag != nullptr) settle_through(equals);
  }
  const bool wants_flags = place.flag == nullptr && typed.starts_with('-');
  const Parameter* parameter = place.flag != nullptr ? place.flag : NextPositional(place);
  if (wants_flags) parameter = nullptr;
  if (place.is_after_dashes || (parameter != nullptr && parameter->offer == Offer::kFiles)) {
    return Print("files\n");
  }

  Offers offers;
  if (parameter == nullptr) {
    offers = OfferFlagsOrCommands(*place.command, wants_flags);
  } else if (parameter->offer != Offer::kNothing) {
    // Ids would crowd out the names until one is begun.
    OfferFromCluster(place.arguments, parameter->offer, !typed.empty(), offers).IgnoreError();
  } else {
    if (parameter->value_name == "A,B" && typed.find(',') != std::string::npos) {
      settle_through(typed.rfind(','));
    }
    for (const std::string& choice : parameter->choices) offers[choice] = "";
  }
  std::string answer = "words\n";
  for (const auto& [word, meaning] : offers) {
    if (!word.starts_with(typed) || Printable(word) != word) continue;
    absl::StrAppend(&answer, settled, word, meaning.empty() ? "" : "\t", Printable(meaning), "\n");
  }
  return Print(answer);
}

}  // namespace muster::cli
