// Each script hands the words before the cursor to `muster complete`.
#include "cli/parser/flags.h"

namespace muster::cli {
namespace {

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
        set -l flag (string match -r -- '^--[^=]*=' "$current")
        string join \n -- "$flag"(__fish_complete_path (string replace -r -- '^--[^=]*=' '' "$current"))
    else
        string join \n -- $answer[2..]
    end
end
complete -c muster -f -a '(__muster_complete)'
)sh";

Result PrintScript(const std::string& shell, const ClusterConfig& /*cluster*/) {
  if (shell == "bash") return Print(kBash);
  if (shell == "zsh") return Print(kZsh);
  if (shell == "fish") return Print(kFish);
  return absl::InvalidArgumentError("the shell must be bash, zsh or fish, not " + Quoted(shell));
}

}  // namespace

Command CompletionCommand() {
  const auto to = std::make_shared<std::string>();
  return {.name = "completion",
          .summary = "Print a script that makes a shell complete these commands",
          .details =
              "Load it in the shell's start-up file: as in the example for bash, the same after "
              "`compinit` for zsh, and with `muster completion fish | source` for fish. Tab then "
              "completes commands, flags, and the names of nodes, queues, secrets, metrics and the "
              "200 newest jobs.",
          .example = "source <(muster completion bash)",
          .parameters = {OneOf({"bash", "fish", "zsh"},
                               Required(TextValue("SHELL", "", *to, "bash, zsh or fish")))},
          .run = Bind(PrintScript, to),
          .uses_cluster = false};
}

}  // namespace muster::cli
