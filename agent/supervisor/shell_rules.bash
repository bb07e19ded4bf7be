# Each bash of a job reads this first, through BASH_ENV. docs/reference/runtime.md gives the rules.
#
# `set -e -o pipefail` would break ordinary lines: `yes | head -1 && next` would skip `next`. So
# traps watch in their place, and change nothing but the exit. A shell has one of two roles:
#   command  The job's own command. It stops at a failure that it does not handle.
#   script   One of the user's scripts, or a subshell. It runs on after a crash, and fails last.
#
# MUSTER_SHELL is ROLE:PID for the shell that starts next in that process. The supervisor sets
# _muster_folder and _muster_workdir above. All of this must hold under `set -eux`, and in bash 4.
# shellcheck shell=bash disable=SC1007,SC1090,SC2016,SC2064,SC2086,SC2154,SC2209

if [[ -r ${MUSTER_BASH_ENV-} ]]; then . "$MUSTER_BASH_ENV"; fi

_muster_role=
case ${MUSTER_SHELL-} in
  "command:$$") _muster_role=command ;;
  *":$$" | *":$PPID") [[ -n ${BASH_EXECUTION_STRING-} || $0 == *.sh ]] && _muster_role=script ;;
esac
if [[ -z $_muster_role ]]; then
  # Installed tools, and the shells that programs start for themselves, are left alone.
  [[ -z ${BASH_EXECUTION_STRING-} && -f $0 ]] || return 0
  [[ $0 != /* || $0 == "$_muster_workdir"/* ]] || return 0
  _muster_role=script
fi
((BASH_VERSINFO[0] >= 4)) || return 0
export MUSTER_SHELL=script:$$
shopt -s expand_aliases
# Dash has no traps for these rules to use.
alias sh='"$BASH" --norc -O xpg_echo'

# A lone command hides nothing, and bash replaces itself with it only if there are no traps.
case ${BASH_EXECUTION_STRING-;} in
  *[\;\|\&\(\`\>]* | *$'\n'*[![:space:]]* | 'source '* | '. '* | 'eval '*) ;;
  *) return 0 ;;
esac

_muster_pid=$$
_muster_busy=0          # Not 0 while a trap of this file runs.
_muster_count=0
_muster_texts=()        # Of the last 16 commands, by their count.
_muster_place=(0 '' 0)  # Of the last one: its line, its file, and how many calls deep it is.
_muster_unguarded=      # Set by the ERR trap, to that depth.
_muster_file=           # And to the file.
_muster_reaped=0
_muster_newest_job=
_muster_jobs=()         # The last commands before each background job began, by its pid.
_muster_lax=            # Holds e after `set +e`, and p after `set +o pipefail`.
_muster_lent_pipefail=
_muster_code=0
_muster_own_exit=
_muster_callers=()      # The last command at the top level: its line, its text and its file.
# Crashes that the script may yet deal with, as "CODE COMMAND". The key is `try COMMAND` or
# `exit COMMAND` for one before `&& break` or `&& exit`, and `saved NAME` for one before `NAME=$?`.
declare -A _muster_held=()

# Whether the words of a command that cannot be found look like training.
_muster_names_work() {
  local word
  case ${1##*/} in torchrun | deepspeed | accelerate | horovodrun) return 0 ;; esac
  for word in "${@:2}"; do
    case $word in
      *[\<\>]*) break ;;
      *.py | *.sh | *.ipynb | *.yaml | *.yml | *.json | *.toml | *.gin) return 0 ;;
    esac
  done
  return 1
}

# Whether a command may be training: Python, a launcher, a shell, or a program in the workdir.
# $2 is its status, or `skipped`.
_muster_is_work() {
  local IFS=$' \t\n' word name text= words runner= is_value= at=0
  read -rd '' -a words <<<"${1//[\"\']/}"
  for word in ${words[@]+"${words[@]}"}; do
    name=${word#\$} name=${name#\{} name=${name%\}}
    [[ $word == \$* && $name == [A-Za-z_]* && $name != *[!A-Za-z0-9_]* ]] && word=${!name-}
    text+=" $word"
  done
  case "$text " in
    *' -m pip '* | *' -m wandb '* | *' -m http.server '* | *' -m tensorboard'*) return 1 ;;
    *' -c '*'> /dev/null'*) return 1 ;;
  esac
  read -rd '' -a words <<<"$text"
  for word in ${words[@]+"${words[@]}"}; do
    ((++at))
    if [[ -n $runner ]]; then
      [[ -n $is_value ]] && is_value= && continue
      case $word in
        -[adEIjLnNPsS] | --arg-file | --colsep | --jobs | --joblog | --results | --halt | --tmpdir)
          is_value=1
          continue
          ;;
        ::: | \{\}) continue ;;
        :::: | *[\<\>]*) break ;;
      esac
    fi
    [[ $word == *=\$\(* || $word == *=\`* ]] && return 1
    [[ $word == *=* ]] && continue
    case ${word##*/} in
      -* | [0-9]* | env | eval | exec | nice | nohup | setsid | stdbuf | taskset | time | timeout) ;;
      xargs | parallel) runner=${word##*/} ;;
      uv | poetry | pixi | pdm | conda | mamba | micromamba)
        [[ $text == *' run '* ]]
        return $?
        ;;
      pip* | wandb | tensorboard | hf | huggingface-cli | jupyter* | ray | gpustat) return 1 ;;
      python* | *.py | *.sh | sh | bash | make | mpirun | mpiexec | srun | numactl) return 0 ;;
      \$*) return 0 ;;  # Such as "$@", which only its own function could expand.
      *)
        [[ $word == */* && ($word != /* || $word == "$_muster_workdir"/*) ]] && return 0
        if [[ ${2-} == 12[67] || (${2-} == skipped && -z $(type -t -- "$word")) ]]; then
          _muster_names_work "${words[@]:at-1}"
          return $?
        fi
        # Such as torchrun, or a framework's own command.
        [[ $(type -t -- "$word") == file ]] && read -rn 200 name <"$(type -P -- "$word")" &&
          [[ $name == '#!'*python* ]]
        return $?
        ;;
    esac
  done
  [[ $runner == parallel ]]  # It reads its commands.
}

# Whether a command is there to ask a question, when it stands before `&&`.
_muster_is_test() {
  local name=${1%% *}
  case ${name##*/} in
    \[ | \[\[ | \(* | test | let | expr | read | false | *grep | rg | cmp | diff | ls | stat) ;;
    which | type | hash | pidof | ps | kill | pkill | mountpoint | ping | nc | \$* | \"\$*) ;;
    *) [[ $1 == command\ -[vV]* || $1 == *python*' -c '* || $1 == *' --quiet' && $name == git ]] ;;
  esac
}

# Whether `rest` starts with `&&`, and names work that a failure before it has skipped.
_muster_skips_work() {
  local list=${rest%;*}
  [[ ${list%%&&*} != *\|* && $list == *'&&'* ]] || return
  list=${list#*&&}$block
  list=${list%% #*} list=${list//&&/;} list=${list//[|()]/;} list="${list//\{[ ;]/;};"
  while [[ -n $list ]]; do
    _muster_is_work "${list%%;*}" skipped && return 0
    list=${list#*;}
  done
  return 1
}

# Whether a status is an answer, such as "no match", more than a failure.
_muster_is_answer() {
  case $1:$2 in
    1:grep\ -q*) return 1 ;;
    1:grep\ * | 1:egrep\ * | 1:pgrep\ * | 1:\(\(* | 1:let\ * | 1:read\ *) ;;
    1:kill\ * | 1:pkill\ * | 1:killall\ * | 130:wait* | 137:wait* | 143:wait*) ;;
    *) [[ ${2%%=*} != *[!A-Za-z0-9_]* && ($2 == *=*\) || $2 == *=*\)\" || $2 == *=*\`) ]] ;;
  esac
}

# Sets `rest` to what follows the last command in its statement, and to the word after that.
# Sets `block` to the remainder of a `&& { ...; }` in it.
_muster_read_rest() {
  local IFS=$'\n' lines text=${_muster_texts[_muster_count % 16]-}
  if [[ -f ${_muster_place[1]} ]]; then
    mapfile -t lines <"${_muster_place[1]}"
  else
    mapfile -t lines <<<"${BASH_EXECUTION_STRING-}"
  fi
  rest="${lines[*]:_muster_place[0] > 0 ? _muster_place[0] - 1 : 0:40}"$'\n'
  [[ $rest == *"$text"* ]] || text=${text%% *}
  rest=${rest#*"$text"} rest=${rest//$'\\\n'/ } rest=${rest//$'&&\n'/'&&'} rest=${rest//$'\n'/;}
  block=
  if [[ ${rest%%;*} == *'&& {'* ]]; then block=";${rest#*;}" block=${block%%[; ]\}*}; fi
  IFS=$' \t;' read -r text _ <<<"${rest#*;}"
  rest="${rest%%;*};$text"
}

# Whether children have ended since the last call. PIPESTATUS stays until the next pipeline is over.
_muster_is_news() {
  local IFS=' ' stat
  read -r stat <"/proc/$_muster_pid/stat" || return 0
  set -- ${stat##*) }
  # By their page faults, which some sandboxes do not count.
  [[ $8 == 0 || $9 != "$_muster_reaped" ]] && _muster_reaped=$9
}

# Shows the end of the file that a command sent its errors to, since the cause is there.
_muster_show_errors() {
  local file
  case $1 in
    *'&>'*) file=${1##*&>} ;;
    *'>'*' 2>&1') file=${1% 2>&1} file=${file##*>} ;;
    *' 2>'*) file=${1##* 2>} ;;
    *) return ;;
  esac
  file=${file#>} file=${file# } file=${file%% *}
  [[ $file == *[\(\`\&]* ]] || (eval "[ -f $file ] && tail -n 60 -- $file") >&19
}

# Takes a status and its command. The agent knows the message by its start.
_muster_fail() {
  local text=${2%%$'\n'*}
  text=${text/'"$BASH" --norc -O xpg_echo'/sh}
  if [[ ! -s $_muster_folder/crash-$$ ]]; then
    echo "$1" >|"$_muster_folder/crash-$$"  # A subshell has no other way to tell.
    _muster_show_errors "$2"
    printf 'muster: failed with code %d: %s\n' "$1" "${text:-a subshell}" >&19
  fi
  ((_muster_code)) || _muster_code=$1
}

# Lets go of the crashes that the next command deals with.
_muster_release() {
  local key name
  for key in "${!_muster_held[@]}"; do
    name=${key#* }
    case $key in
      try\ *) [[ $1 == "$name" ]] ;;
      exit\ *) _muster_is_work "$1" ;;
      *)
        [[ $1 != echo\ * && $1 != printf\ * ]] && case "$1 " in
          *\$"$name"[!A-Za-z0-9_]* | *\$\{"$name"[!A-Za-z0-9_]*) ;;
          *\(\(* | \[\[* | let\ *) [[ "$1 " == *[!A-Za-z0-9_]"$name"[!A-Za-z0-9_]* ]] ;;
          *) false ;;
        esac
        ;;
    esac && unset '_muster_held[$key]'
  done
}

_muster_fail_held() {
  local held
  for held in ${_muster_held[@]+"${_muster_held[@]}"}; do
    _muster_fail "${held%% *}" "${held#* }"
  done
}

# Takes the next command, which is empty at the end, then the last one's $? and PIPESTATUS.
_muster_judge() {
  local next=$1 status=$2 depth=$_muster_unguarded rest= is_strict= is_cut= text i code
  local block= hold= failed= failed_code=0 is_work=
  shift 2
  local codes=("$@")
  _muster_unguarded=
  text=${_muster_texts[_muster_count % 16]-}
  # These fail without a child, or from within a function or a file.
  if [[ -z $depth && $status != 0 && ${#FUNCNAME[@]} == $((_muster_base + 1)) ]]; then
    case ${_muster_callers[1]-} in
      cd\ * | pushd\ * | source\ * | .\ * | conda\ * | mamba\ * | micromamba\ * | module\ *)
        failed=${_muster_callers[1]}
        _muster_texts[_muster_count % 16]=$failed
        _muster_place=("${_muster_callers[0]}" "${_muster_callers[2]}" 0)
        ;;
    esac
  fi
  if ! _muster_is_news && [[ -z $depth$failed ]] || [[ $_muster_lax == *e* ]]; then return; fi
  if [[ -z $depth ]]; then
    # The ERR trap is silent about all but the last of a pipeline, and of an && list.
    [[ $status == "${codes[$# - 1]}" || (-o pipefail && $status != 0) ]] || return
    _muster_read_rest
    [[ $rest == *'||'* || $rest == *\;then || $rest == *\;do ]] && return
    ((status == 0)) || [[ $rest == *'&&'* && ${_muster_place[2]} == 0 ]] || return
    text=${failed:-$text} failed=
    if ((status == 0)); then
      :
    elif ! _muster_is_test "$text" && [[ ${codes[$# - 1]} != 0 ]] && _muster_skips_work &&
      [[ "${rest%;*}$block" != *[\ \;]break* ]]; then
      failed=$text failed_code=$status is_work=1
    else
      # This is how a loop tries again.
      case "${rest%;*}$block;" in
        *[\ \;\&]break[\ \;]*) hold=try ;;
        *'&& exit'* | *'&& return'*) hold=exit ;;
        *'&& continue'* | *'&& {'*) return ;;
        *) [[ $rest == *'&& '*=* && ${rest#*&& } != *' '*=* ]] && return ;;
      esac
    fi
  fi
  # A function may return the answer of a test, and a file that is sourced is not the command.
  text=${_muster_texts[_muster_count % 16]-}
  [[ -n $depth && $depth != "${_muster_place[2]}" && ($text == \[* || $text == test\ *) ]] && return
  [[ -n $depth ]] || _muster_file=${_muster_place[1]}
  if [[ $_muster_role == command && (! -f $_muster_file || $_muster_file == "$0") ]]; then
    [[ -n $depth || $status == 0 ]] && is_strict=1
  fi
  for ((i = $# - 1; i >= 0; i--)); do
    code=${codes[i]} text=${_muster_texts[(_muster_count + 16 - ($# - 1 - i) % 16) % 16]-}
    if ((code == 0)); then
      :
    elif ((i < $# - 1 && code == 141)); then
      # Being cut short harms only work.
      if [[ $text != *' --version'* && $text != *' --help'* ]] && _muster_is_work "$text"; then
        failed=$text failed_code=$code is_work=1
      fi
    elif [[ $text == wait\ * ]] && _muster_is_answer "$code" "$text"; then
      :
    elif [[ -z $depth && $status != 0 && $text == *' -c '* ]]; then
      :
    elif _muster_is_work "$text" "$code" || [[ $text == wait\ * || $code == 13[245679] ]]; then
      failed=$text failed_code=$code is_work=1
    elif [[ -n $is_strict && -z $is_cut$is_work ]] && ! _muster_is_answer "$code" "$text"; then
      failed=$text failed_code=$code
    fi
    [[ $_muster_lax == *p* ]] && break
    # What stops reading early may make the commands before it fail with EPIPE.
    [[ $text == head || $text == head\ * || $text == grep\ * ]] && is_cut=1
  done
  if [[ $next == *'$?'* || $next == *'${?}'* || $next == *PIPESTATUS* ]]; then
    # The script deals with it, unless it only prints the status or looks at that of `tee`.
    if [[ -z $is_work ]] || [[ $next != echo\ * && $next != printf\ * &&
      ($status != 0 || $next == *PIPESTATUS*) ]]; then
      ((_muster_code)) || [[ ! -s $_muster_folder/crash-$$ ]] || : >|"$_muster_folder/crash-$$"
      text=${next%%=*} text=${text##* }
      case ${next#*=} in
        '$?' | '"$?"' | '${?}' | '${PIPESTATUS['?']}' | '"${PIPESTATUS['?']}"')
          if [[ -n $is_work && $text != *[!A-Za-z0-9_]* ]]; then
            _muster_held["saved $text"]="$failed_code $failed"
          fi
          ;;
      esac
      return
    fi
    is_strict=
  fi
  ((failed_code)) || return
  if [[ -n $hold && -n $next ]]; then
    _muster_held["$hold $failed"]="$failed_code $failed"
    return
  fi
  if [[ -z $next && $status == "$failed_code" && $BASHPID == "$$" ]] && ((!_muster_code)); then
    _muster_show_errors "$failed"  # Nothing hid it.
    return
  fi
  _muster_fail "$failed_code" "$failed"
  if [[ -n $next && $_muster_role == command && (-n $is_strict || $next != *'$?'*) ]]; then
    set +x
    exec 2>&19
    exit "$failed_code"
  fi
}

# Bash forgets how a background job ended, and a plain `wait` returns 0. Waits if $1 is `all`.
_muster_judge_jobs() {
  local pid code text
  for pid in ${_muster_jobs[@]+"${!_muster_jobs[@]}"}; do
    [[ $1 != all ]] && kill -0 "$pid" && continue
    wait "$pid" 2>&19
    code=$? text=${_muster_jobs[pid]}
    kill -0 "$pid" && break  # A signal has ended the wait.
    unset '_muster_jobs[pid]'
    [[ $code == 0 || $code == 129 || $code == 14[13] || $_muster_lax == *e* ]] && continue
    if _muster_is_work "$text" "$code"; then _muster_fail "$code" "$text"; fi
  done
  _muster_is_news
}

# An EXIT trap makes bash catch signals, and a child that it has only just forked can lose one.
# So `kill` waits until each background job has started its program, has paused, or has run a while.
_muster_let_jobs_start() {
  local IFS=' ' pid stat tries=500
  for pid in ${_muster_jobs[@]+"${!_muster_jobs[@]}"}; do
    while read -r stat <"/proc/$pid/stat" && ((--tries > 0)); do
      set -- ${stat##*) }
      # 64 is the kernel's flag for "forked, but no exec yet".
      [[ $1 == [RD] && $(($7 & 64)) != 0 && $((${12} + ${13})) == 0 ]] || break
      command -p sleep 0.01
    done
  done
}

_muster_note_job() {
  local text=${_muster_texts[_muster_count % 16]-}
  _muster_newest_job=$!
  # A process substitution is no job.
  [[ $text == *[\<\>]\(* ]] && return
  [[ $text == tee\ * ]] && text=${_muster_texts[(_muster_count + 15) % 16]-}
  _muster_jobs[$!]=$text
}

# The script's own EXIT trap runs from within this file's.
# shellcheck disable=SC2120  # The eval sets its arguments.
_muster_take_exit() {
  local own
  own=$(trap -p EXIT)
  [[ $own == *_muster_on_exit* ]] && return
  eval "set -- ${own#trap }"
  _muster_own_exit=${2-}
  trap "$_muster_exit_trap" EXIT
}

# A script for `sh` that is started by its path needs the stand-in too, and no alias has a slash.
_muster_stand_in() {
  local first=
  [[ $1 != *[!A-Za-z0-9_./-]* && -x $1 ]] && read -r first <"$1"
  case $first in
    '#!/bin/sh' | '#!/usr/bin/env sh') eval "$1() { sh $1 \"\$@\"; }" ;;
    *) unset -f "$1" ;;
  esac
}

# Before each command. Takes $?, the line, PIPESTATUS, and last $_, which so keeps its value.
_muster_on_command() {
  ((_muster_busy)) && return
  local next=$BASH_COMMAND rest block
  if [[ -n $_muster_lent_pipefail ]]; then
    set +o pipefail
    _muster_lent_pipefail=
  fi
  if [[ ${!-} != "$_muster_newest_job" && $BASHPID == "$_muster_pid" ]]; then
    _muster_note_job
    [[ -n $_muster_unguarded ]] || _muster_is_news
  fi
  if [[ -n $_muster_unguarded || ${*:3:$#-3} == *[1-9]* ]]; then
    _muster_judge "$next" "$1" "${@:3:$#-3}"
    _muster_is_news  # The judging has children of its own.
  fi
  if [[ $BASHPID != "$_muster_pid" ]]; then
    _muster_pid=$BASHPID _muster_role=script _muster_reaped=0 _muster_code=0 _muster_own_exit=
    _muster_jobs=() _muster_held=() _muster_newest_job=${!-}
    trap "$_muster_exit_trap" EXIT
  elif [[ ${_muster_texts[_muster_count % 16]-} == trap\ * ]]; then
    _muster_take_exit
  fi
  if ((${#_muster_held[@]})); then _muster_release "$next"; fi
  case $next in
    'set +o pipefail') _muster_lax+=p ;;
    'set +o errexit' | 'set +e'* | 'set +'[a-z]e* | 'set '*' +e')
      [[ ${BASH_SOURCE[1]-} == "$0" || ! -f ${BASH_SOURCE[1]-} ]] && _muster_lax+=e
      ;;
    'set -o errexit' | 'set -e'* | 'set -'[a-z]e*) _muster_lax=${_muster_lax//e/} ;;
    wait) _muster_judge_jobs all ;;
    wait\ *[@*\(]* | wait\ \$*\ \$* | wait\ \"*\ \"*) ;;  # It returns only the last status.
    wait\ *) _muster_jobs=() ;;  # The script looks after its jobs.
    kill\ * | pkill\ * | killall\ * | disown* | exec\ [!0-9\<\>\&]*)
      _muster_let_jobs_start
      _muster_judge_jobs ended
      _muster_jobs=()
      ;;
  esac
  if [[ ${next%% *} == */*.sh ]]; then _muster_stand_in "${next%% *}"; fi
  if [[ $next == exec\ [!0-9\<\>\&]* ]]; then
    _muster_fail_held
    ((_muster_code == 0)) || exit "$_muster_code"  # No trap would be left to say so.
  fi
  _muster_texts[++_muster_count % 16]=$next
  _muster_place=("$2" "${BASH_SOURCE[1]-}" $((${#FUNCNAME[@]} - _muster_base)))
  ((_muster_place[2])) || _muster_callers=("$2" "$next" "${_muster_place[1]}")
  # A pipeline in the background leaves no PIPESTATUS, so this is the only way to see behind `tee`.
  if [[ $next == tee\ * && ! -o pipefail ]]; then
    _muster_read_rest
    rest=${rest//&&} rest=${rest//&>} rest=${rest//>&}
    [[ ${rest%;*} == *\&* ]] && set -o pipefail && _muster_lent_pipefail=1
  fi
}

_muster_on_error() {
  _muster_unguarded=$((${#FUNCNAME[@]} - _muster_base)) _muster_file=${BASH_SOURCE[1]-}
  # No DEBUG trap runs for a subshell as a whole.
  if [[ $BASH_COMMAND == \(\ * ]]; then _muster_texts[++_muster_count % 16]=$BASH_COMMAND; fi
  _muster_busy=0
}

# Takes $? and PIPESTATUS, and returns the status to end with.
_muster_on_exit() {
  local status=$1
  trap - DEBUG ERR
  if [[ ${!-} != "$_muster_newest_job" ]]; then
    _muster_note_job
    [[ -n $_muster_unguarded ]] || _muster_is_news
  fi
  if [[ -n $_muster_unguarded || ${*:2} == *[1-9]* ]]; then _muster_judge '' "$@"; fi
  _muster_judge_jobs ended
  ((status)) || _muster_fail_held
  if [[ $BASHPID == "$$" && -s $_muster_folder/crash-$$ ]]; then
    read -r _muster_code <"$_muster_folder/crash-$$"
    : >|"$_muster_folder/crash-$$"
  fi
  ((status == 0)) || _muster_code=0
  [[ -n $_muster_own_exit ]] || set +x
  return $((status ? status : _muster_code))
}

# The length of FUNCNAME in a function that the top level calls.
if [[ -n ${BASH_EXECUTION_STRING-} ]]; then _muster_base=1; else _muster_base=2; fi

# Descriptor 19 stands in for standard error, which is muted to keep `set -x` quiet. Its
# redirection sets _muster_busy, since that is done before the DEBUG trap runs for a trap's command.
_muster_muted='19>&$((_muster_busy = 2)) 2>/dev/null'
_muster_exit_trap='{ _muster_on_exit "$?" "${PIPESTATUS[@]}" && :; } '$_muster_muted' && :
eval "$_muster_own_exit"
{ ((_muster_code == 0)) || exit "$_muster_code"; } 2>/dev/null'
set -o errtrace -o functrace
trap "$_muster_exit_trap" EXIT
trap '{ _muster_on_error "$_"; } '"$_muster_muted" ERR
_muster_debug_trap='_muster_on_command "$?" "$LINENO" "${PIPESTATUS[@]}" "$_" || ((1))'
trap "{ $_muster_debug_trap; } 19>&2 2>/dev/null" DEBUG
