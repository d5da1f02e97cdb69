#!/usr/bin/env bash
# Rents a TPU VM or a slice, and keeps a command running on all its workers. See docs/cloud.md.
# It is written for bash 3.2, which macOS has.
set -euo pipefail

usage() {
  cat <<'END'
usage: launch/tpu.sh [--dry-run] ACTION

  create TYPE [--spot] [GCLOUD_FLAG...]   Ask for a machine, such as v5litepod-8, and wait for it.
  install                                 Copy this checkout to every worker, install it, and test
                                          the devices.
  run [--restarts=N] [--delete] COMMAND...
                                          Run COMMAND on every worker, and show its output. Start it
                                          again after a pre-emption, at most N times (10). With
                                          --delete, delete the machine when COMMAND has ended.
  status                                  Show the state of the machine and of each worker.
  logs [LINES]                            Show the last lines (100) of each worker's output.
  stop                                    Have the command save and end. The machine stays.
  delete [--yes]                          Delete the machine, and all that is on its disks.

TPU_PROJECT, TPU_ZONE and TPU_NAME name the machine. --dry-run prints commands, and runs none.
run passes HF_TOKEN, if it is set, to COMMAND.
END
}

ROOT=$(cd "$(dirname "$0")/.." && pwd)
POLL_SECONDS=${TPU_POLL_SECONDS:-30}
POLLS_WITHOUT_ANSWER=20
POLLS_FOR_STATE_TO_CATCH_UP=3
CALLS_AT_ONCE=16
# shellcheck disable=SC2016  # Each worker expands it. gcloud may repeat a call, so lines must differ.
NAME_YOURSELF='echo "@ $HOSTNAME $HOME"'
workers=''
dry_run=false
billed=false

say() { echo "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

on_exit() {
  rm -rf "$scratch"
  if $billed && ! $dry_run; then
    say "$TPU_NAME is billed whenever it is up, even when idle. To end that: launch/tpu.sh delete"
  fi
}

# Prints words so that a shell reads the same words back.
quote() {
  local word line='' apostrophe="'\"'\"'"
  for word; do
    [[ $word =~ ^[A-Za-z0-9_./:=,@%+-]+$ ]] || word="'${word//\'/$apostrophe}'"
    line+=" $word"
  done
  printf '%s\n' "${line# }"
}

# --- Talking to the cloud ---

# Every call of gcloud is here. A dry run prints to descriptor 3, which no caller captures.
tpus() {
  set -- gcloud compute tpus "$@" --project="$TPU_PROJECT" --zone="$TPU_ZONE"
  if $dry_run; then quote "$@" >&3; else "$@" 3>&-; fi
}

# ssh_to WORKER SCRIPT
ssh_to() {
  tpus tpu-vm ssh "$TPU_NAME" --worker="$1" --command="$2" \
    --ssh-flag=-oConnectTimeout=30 --ssh-flag=-oServerAliveInterval=30
}

on_workers() { ssh_to all "$1"; }

count_workers() {
  local answers
  [[ -z $workers ]] || return 0
  answers=$(on_workers "$NAME_YOURSELF" 2>"$scratch/errors") || return 1
  workers=$(sort -u <<<"$answers" | grep -c '^@ ') || { workers='' && return 1; }
}

# Calls worker.sh everywhere, and shows any output that it relays. Sets `statuses` to a line for
# each worker. gcloud narrates every connection, so its words are kept for `explain`.
# Each worker gets a call of its own: --worker=all mixes their output, and --output-directory fails.
ask_workers() {
  local worker file call script calls=() answered=0
  script=$(quote red_jax/launch/worker.sh "$@")
  statuses=''
  if $dry_run; then ssh_to EACH "$script" && return; fi
  count_workers || return 1
  for ((worker = 0; worker < workers; worker++)); do
    ssh_to "$worker" "$script" >"$scratch/$worker.log" 2>"$scratch/$worker.errors" &
    calls+=($!)
    if ((${#calls[@]} == CALLS_AT_ONCE || worker + 1 == workers)); then
      for call in "${calls[@]}"; do wait "$call" || answered=1; done
      calls=()
    fi
  done
  : >"$scratch/errors"
  for ((worker = 0; worker < workers; worker++)); do
    file=$scratch/$worker.log
    # Byte by byte, since macOS's sed stops at text that is not UTF-8.
    LC_ALL=C sed -n "s/^> /[$worker] /p" "$file"
    statuses+=$(LC_ALL=C sed -n 's/^@ //p' "$file" | tail -n 1)$'\n'
    LC_ALL=C sed '/^[>@] /d' "$file" "$scratch/$worker.errors" >>"$scratch/errors"
  done
  return $answered
}

explain() { cat "$scratch/errors" >&2; }

must_ask_workers() {
  ask_workers "$@" || { explain && die "The workers do not answer. Has 'install' been run?"; }
}

any_worker() { grep -Eq "^($1)$" <<<"$statuses"; }

every_worker() { ! grep -Evq "^($1)$" <<<"${statuses%$'\n'}"; }

# Sets `state` to that of the queued resource, or to ABSENT, PREEMPTED or UNKNOWN (no answer).
# With --quiet, gcloud cannot wait at a prompt that nobody sees.
read_state() {
  local listing name listed initiator
  state=UNKNOWN
  listing=$(tpus queued-resources list --quiet \
    --format='value(name.basename(),state.state,state.stateInitiator)' 2>"$scratch/errors") ||
    return 0
  state=ABSENT
  while read -r name listed initiator; do
    if [[ $name == "$TPU_NAME" ]]; then
      state=$listed
      if [[ $listed == SUSPEND* && $initiator == SERVICE ]]; then state=PREEMPTED; fi
      listed_state=$listed
    fi
  done <<<"$listing"
}

# require STATE...: stops unless the machine is in one of them.
require() {
  read_state
  if $dry_run || [[ " $* " == *" $state "* ]]; then return; fi
  case $state in
    UNKNOWN) explain && die "gcloud could not list the TPUs of $TPU_PROJECT in $TPU_ZONE." ;;
    ABSENT) billed=false && die "There is no $TPU_NAME in $TPU_ZONE. Start with: create TYPE" ;;
    PREEMPTED) die "$TPU_NAME was pre-empted. 'run' replaces it, and 'delete' removes it." ;;
    *) die "$TPU_NAME is already there, and is $state. Wait for it, or delete it." ;;
  esac
}

# Waits while a command holds, reading the state in between.
wait_while() {
  local shown='' silent=0
  $dry_run && return
  while read_state && { [[ $state == UNKNOWN ]] || "$@"; }; do
    if [[ $state == UNKNOWN ]]; then silent=$((silent + 1)); else silent=0; fi
    if ((silent >= POLLS_WITHOUT_ANSWER)); then explain && die "gcloud no longer answers."; fi
    if [[ $state != "$shown" ]]; then say "$TPU_NAME is $state." && shown=$state; fi
    sleep "$POLL_SECONDS"
  done
}

queued() { [[ $state =~ ^(CREATING|ACCEPTED|WAITING_FOR_RESOURCES|PROVISIONING)$ ]]; }

suspending() { [[ $state == PREEMPTED && $listed_state == SUSPENDING ]]; }

# --- The machine ---

# request GCLOUD_FLAG...
request() {
  tpus queued-resources create "$TPU_NAME" --node-id="$TPU_NAME" "$@"
}

runtime_for() {
  case $1 in
    v6e-*) echo v2-alpha-tpuv6e ;;
    v5p-*) echo v2-alpha-tpuv5 ;;
    v5litepod-*) echo v2-alpha-tpuv5-lite ;;
    v[234]-*) echo tpu-ubuntu2204-base ;;
    *) die "No runtime is known for '$1' (v5e is v5litepod-N). Add --runtime-version=VERSION." ;;
  esac
}

create() {
  [[ ${1:--} != -* ]] || die "Name a type first, as in: create v5litepod-8 --spot"
  local runtime flags=(--accelerator-type="$1" "${@:2}")
  if [[ $* != *--runtime-version* ]]; then
    runtime=$(runtime_for "$1")
    flags+=(--runtime-version="$runtime")
  fi
  # Without a limit, a forgotten request could be granted, and billed, days later.
  [[ $* == *--valid-until-* ]] || flags+=(--valid-until-duration=6h)
  require ABSENT
  billed=true
  request "${flags[@]}"
  if $dry_run; then return; fi
  rm -rf "$kept"
  mkdir -p "$kept"
  printf '%s\0' "${flags[@]}" >"$kept/request"
  wait_while queued
  [[ $state == ACTIVE ]] || not_granted
  say "$TPU_NAME is up. Next: launch/tpu.sh install"
}

not_granted() {
  tpus queued-resources describe "$TPU_NAME" --format='yaml(state)' >&2 || true
  die "$TPU_NAME was not granted: it is $state. Delete it, and try again or in another zone."
}

# Packs the files that git does not ignore, as they are now.
pack() {
  local file
  git -C "$ROOT" ls-files -z --cached --others --exclude-standard >"$scratch/files" ||
    die "$ROOT must be a git clone, so that ignored files such as runs/ stay here."
  mkdir -p "$kept"
  while IFS= read -r -d '' file; do
    if [[ -e $ROOT/$file ]]; then printf './%s\0' "$file"; fi
  done <"$scratch/files" | COPYFILE_DISABLE=1 tar -czf "$kept/code.tgz" -C "$ROOT" --null -T -
}

deploy() {
  tpus tpu-vm scp "$kept/code.tgz" "$TPU_NAME:code.tgz" --worker=all &&
    on_workers 'mkdir -p red_jax && tar -xzf code.tgz -C red_jax && red_jax/launch/install.sh tpu'
}

self_test() {
  local words=(.venv/bin/python -m red_jax.check --distributed)
  if [[ ${RED_JAX_CACHE:-} == gs://* ]]; then words+=(--workdir="$RED_JAX_CACHE"); fi
  on_workers "cd red_jax && $(quote "${words[@]}")"
}

install() {
  require ACTIVE
  billed=true
  # In the open, since the first connection may ask to make a key.
  on_workers true
  ask_workers status || true # It fails before the first install.
  if any_worker 'running.*'; then die "A command is running on $TPU_NAME. Stop it first."; fi
  $dry_run || pack
  deploy || die "The install failed; the cause is above."
  self_test || die "red_jax is installed, but its self-test failed; the report is above."
  $dry_run || say "Installed. Next: launch/tpu.sh run COMMAND"
}

# Asks again for what `create` asked for, and installs what `install` copied.
replace() {
  local flag flags=()
  if [[ -e $kept/request ]]; then
    while IFS= read -r -d '' flag; do flags+=("$flag"); done <"$kept/request"
  fi
  if $dry_run; then
    [[ -e $kept/request ]] || flags=(FLAGS_OF_CREATE)
  elif [[ " ${flags[*]:-} " != *" --spot "* || ! -e $kept/code.tgz ]]; then
    die "$TPU_NAME is gone. Only a spot machine made and installed from this computer is replaced."
  fi
  wait_while suspending
  $dry_run || [[ $state =~ ^(PREEMPTED|FAILED)$ ]] || die "$TPU_NAME is $state, so it is not replaced."
  # Without --force, the API itself refuses to delete a machine that is up.
  tpus queued-resources delete "$TPU_NAME" --quiet || die "The old request could not be deleted."
  request "${flags[@]}" || die "$TPU_NAME could not be asked for again."
  wait_while queued
  $dry_run || [[ $state =~ ^(ACTIVE|PREEMPTED)$ ]] || not_granted
  deploy
}

remove() {
  tpus queued-resources delete "$TPU_NAME" --force --quiet
  billed=false
  $dry_run || rm -rf "$kept"
}

delete() {
  local answer=''
  if [[ $* != --yes ]] && ! $dry_run; then
    read -r -p "This deletes $TPU_NAME and all that is on its disks. Type its name: " answer || true
    [[ $answer == "$TPU_NAME" ]] || die "Nothing was deleted. Type the name, or add --yes."
  fi
  remove
}

# --- The command ---

# The two functions that expand HF_TOKEN are subshells, in which `bash -x` is turned off.
holds_token() (
  set +x
  [[ -n ${HF_TOKEN:-} && $1 == *"$HF_TOKEN"* ]]
)

write_token() (
  set +x
  umask 077
  printf %s "$HF_TOKEN" >"$1" # A builtin, so it has no command line.
)

# send_token ID: leaves HF_TOKEN on every worker, for the start with that ID.
# It goes as a file. gcloud logs its arguments, and its standard input is used up by the first
# connection, so other workers and retries get none. scp gives a new file the mode of its source.
send_token() {
  local file=$scratch/hf_token status=0
  [[ -n ${HF_TOKEN:+set} ]] || return 0
  { $dry_run || write_token "$file"; } &&
    tpus tpu-vm scp "$file" "$TPU_NAME:.red_jax_token.$1" --worker=all >"$scratch/errors" 2>&1 ||
    status=$?
  rm -f "$file"
  ((status == 0)) || say "HF_TOKEN could not be copied to every worker."
  return $status
}

start() {
  local id
  id=$(date +%s)-$$-$restarts
  send_token "$id" && ask_workers start "$id" "$digest" "${words[@]}"
}

# Shows the output until the command ends anywhere, or the machine is taken.
follow() {
  local silent=0
  while :; do
    read_state
    if [[ $state == ACTIVE ]] && ask_workers poll && every_worker '.+'; then
      silent=0
      if every_worker 'exited 0' || ! every_worker 'exited 0|running.*'; then return; fi
    elif [[ $state != ACTIVE && $state != UNKNOWN ]]; then
      statuses=''
      return
    elif ((++silent >= POLLS_WITHOUT_ANSWER)); then
      explain
      die "$TPU_NAME does not answer, and the command may still be running. Try 'run' again."
    fi
    sleep "$POLL_SECONDS"
  done
}

# Sets `outcome` to why the command is no longer running, after ending what is left of it.
judge() {
  local poll
  if every_worker 'exited 0'; then
    outcome=finished
    return
  elif any_worker 'stopped|running stopping'; then
    outcome=stopped
    return
  elif any_worker 'exited 143|lost'; then
    outcome=interrupted
  else
    outcome=failed
    exit_status=$(sed -n 's/^exited \([1-9]\)/\1/p' <<<"$statuses" | sed -n 1p)
  fi
  if any_worker 'running.*'; then # They would wait for the others for ever.
    ask_workers stop || true
    ask_workers poll || true
  fi
  # Losing one worker crashes the rest, and the API may be the last to hear of it.
  for ((poll = 0; poll < POLLS_FOR_STATE_TO_CATCH_UP; poll++)); do
    read_state
    [[ $state == ACTIVE || $state == UNKNOWN ]] || break
    sleep "$POLL_SECONDS"
  done
  case $state in
    ACTIVE | UNKNOWN) ;;
    PREEMPTED) outcome=pre-empted ;;
    *) die "$TPU_NAME is now $state, which is no pre-emption, so the command is not started again." ;;
  esac
}

# Starts the command, on a new machine if need be, and follows it to its end.
attempt() {
  if { [[ $state != PREEMPTED ]] || replace; } && start; then
    follow
  else
    explain
    ask_workers stop || true # Some may have started, and would wait for the others.
    statuses=''
  fi
  judge
}

# Takes up a command that is already running, or else starts it.
first_attempt() {
  if [[ $state == ACTIVE ]]; then must_ask_workers status; fi
  if any_worker "running $digest" && every_worker "running $digest|exited 0"; then
    say "This command is already running. Following it."
    follow
    judge
  elif any_worker 'running.*'; then
    die "Another command is running on $TPU_NAME. Wait for it, or stop it."
  else
    attempt
  fi
}

run() {
  local most=10 then_delete=false restarts=0 exit_status='' statuses='' words digest outcome
  if holds_token "${*:-}"; then
    die "The command holds the value of HF_TOKEN, which ps and logs would show. Leave it out:" \
      "run passes HF_TOKEN on by itself."
  fi
  while [[ ${1:-} == -* ]]; do
    case $1 in
      --restarts=*) most=${1#*=} ;;
      --delete) then_delete=true ;;
      --) shift && break ;;
      *) die "run takes --restarts=N and --delete, and then a command; it has no $1." ;;
    esac
    shift
  done
  [[ $most =~ ^(0|[1-9][0-9]*)$ ]] || die "--restarts must be a whole number, not '$most'."
  (($#)) || die "Name a command, as in: run python -m red_jax.train --config=..."
  if $then_delete && [[ " $*" != *" --workdir"[=\ ]gs://* ]]; then
    die "--delete would delete the results too. Give the command a gs:// --workdir."
  fi
  words=("$@")
  if [[ ${RED_JAX_CACHE:-} == gs://* ]]; then words=(env RED_JAX_CACHE="$RED_JAX_CACHE" "$@"); fi
  digest=$(quote "${words[@]}" | cksum | tr ' ' -)

  require ACTIVE PREEMPTED
  if $dry_run; then
    rehearse
    return
  fi
  billed=true
  trap 'say "No longer watching. A command goes on, and the same run takes it up."; exit 130' INT
  first_attempt
  while [[ $outcome == pre-empted || $outcome == interrupted ]] && ((restarts < most)); do
    restarts=$((restarts + 1))
    say "The command was $outcome. Restart $restarts of at most $most."
    attempt
  done
  conclude
}

conclude() {
  case $outcome in
    finished) exit_status=0 && say "The command finished on every worker." ;;
    stopped) say "The command was stopped." && exit 143 ;; # By someone who may want the machine.
    failed) say "error: The command failed (status ${exit_status:=1}), so it is not started again." ;;
    *) exit_status=143 && say "error: The command was $outcome, and its $most restarts are spent." ;;
  esac
  if $then_delete; then remove; fi
  exit "$exit_status"
}

# The calls of `run`, for a dry run.
rehearse() {
  ask_workers status
  start
  echo "# Every $POLL_SECONDS seconds:"
  read_state
  ask_workers poll
  echo "# After a pre-emption, at most $most times, and then the command again:"
  replace
  if $then_delete; then echo "# When the command has ended:" && remove; fi
}

status() {
  read_state
  if [[ $state == UNKNOWN ]]; then require ACTIVE; fi
  $dry_run || echo "$TPU_NAME is $state."
  if [[ $state == ACTIVE ]] || $dry_run; then
    must_ask_workers status
    printf '%s' "$statuses" | awk '{ sub(/^running.*/, "running"); print "[" NR - 1 "] " $0 }'
  fi
}

logs() {
  [[ ${1:-100} =~ ^[0-9]+$ ]] || die "logs takes a number of lines, not '$1'."
  require ACTIVE
  must_ask_workers logs "${1:-100}"
}

stop() {
  require ACTIVE
  billed=true
  must_ask_workers stop
}

main() {
  export -n HF_TOKEN # gcloud and ssh have no use for it.
  if [[ ${1:-} == --dry-run ]]; then dry_run=true && shift; fi
  # Anywhere else it would be ignored or passed on, while the user believes that nothing happens.
  if [[ " $* " == *" --dry-run "* ]]; then die "--dry-run goes first: launch/tpu.sh --dry-run ..."; fi
  case "${1:-}:$#" in
    create:* | run:* | install:1 | status:1 | stop:1 | logs:[12] | delete:[12]) ;;
    -h:1 | --help:1) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  local setting
  for setting in TPU_PROJECT TPU_ZONE TPU_NAME; do
    [[ ${!setting:-} =~ ^[a-z0-9][a-z0-9.:-]*$ ]] ||
      die "Set $setting to a name of small letters, digits and hyphens. It is '${!setting:-}'."
  done
  $dry_run || command -v gcloud >/dev/null || die "gcloud is not installed. See docs/cloud.md."

  # What a replacement is made from. The 1 is the version of the folder's layout.
  kept=${XDG_STATE_HOME:-$HOME/.local/state}/red_jax/tpu-1/$TPU_PROJECT/$TPU_ZONE/$TPU_NAME
  scratch=$(mktemp -d)
  trap on_exit EXIT
  exec 3>&1
  "$@"
}

main "$@"
