#!/usr/bin/env bash
# The half of tpu.sh that runs on each worker. It keeps one command going without a connection.
#
# Lines for tpu.sh begin with "@ ", and lines of the command's output with "> ".
set -euo pipefail
cd "$(dirname "$0")/.."

JOB=$HOME/.red_jax_job
TOKEN=$HOME/.red_jax_token # tpu.sh copies HF_TOKEN to $TOKEN.ID before a start.
SECONDS_TO_SAVE=120
mkdir -p "$JOB"
touch "$JOB/log"

# The command inherits the lock. Unlike a process id, a lock cannot outlive a reboot.
running() { ! flock --nonblock --shared "$JOB/lock" true; }

stored() { cat "$JOB/$1" 2>/dev/null || true; }

forget_tokens() { rm -f "$TOKEN".*; }

# start ID DIGEST COMMAND...
start() {
  # gcloud repeats a call whose connection broke, and that must not start the command twice.
  if [[ $(stored id) == "$1" ]]; then return; fi
  exec 9>"$JOB/lock"
  flock --wait 5 9
  if [[ -e $TOKEN.$1 ]]; then
    HF_TOKEN=$(tr -d '[:space:]' <"$TOKEN.$1") # A pasted token may end in a line break.
    export HF_TOKEN
  fi
  forget_tokens
  rm -f "$JOB/status" "$JOB/stopped"
  echo "$2" >"$JOB/digest"
  wc -l <"$JOB/log" >"$JOB/seen"
  PATH=$PWD/.venv/bin:$PATH PYTHONUNBUFFERED=1 \
    setsid nohup launch/worker.sh supervise "${@:3}" </dev/null >>"$JOB/log" 2>&1 &
  echo $! >"$JOB/group"
  echo "$1" >"$JOB/id"
}

# Copies its input with HF_TOKEN masked. sed would have the token on its command line.
mask_token() {
  local line LC_ALL=C
  trap '' TERM # The command still writes while it saves.
  while IFS= read -r line || [[ -n $line ]]; do
    printf '%s\n' "${line//"$HF_TOKEN"/[HF_TOKEN]}"
  done
}

supervise() {
  local status=0
  trap : TERM # The command gets the signal too, and its status is still wanted.
  if [[ -n ${HF_TOKEN:-} ]]; then
    "$@" 2>&1 | mask_token || status=$?
  else
    "$@" || status=$?
  fi
  if [[ -n $(tail -c 1 "$JOB/log") ]]; then echo; fi # Only whole lines are reported.
  echo "$status" >"$JOB/status"
}

status() {
  if running; then
    [[ -e $JOB/stopped ]] && echo "@ running stopping" || echo "@ running $(stored digest)"
  elif [[ -e $JOB/stopped ]]; then
    echo "@ stopped"
  elif [[ -s $JOB/status ]]; then
    echo "@ exited $(stored status)"
  elif [[ -e $JOB/id ]]; then
    echo "@ lost" # The machine restarted under it.
  else
    echo "@ idle"
  fi
}

# Prints the status, and then what the command has written since the last poll.
poll() {
  local seen lines
  status
  seen=$(stored seen)
  lines=$(wc -l <"$JOB/log")
  if ((lines > ${seen:=0})); then sed -n "$((seen + 1)),${lines}s/^/> /p" "$JOB/log"; fi
  echo "$lines" >"$JOB/seen"
}

logs() { tail -n "$1" "$JOB/log" | sed 's/^/> /'; }

stop() {
  forget_tokens # Of a start that failed.
  running || return 0
  touch "$JOB/stopped"
  kill -TERM -- "-$(stored group)" || true # It may have just ended.
  if ! flock --wait "$SECONDS_TO_SAVE" "$JOB/lock" true; then
    kill -KILL -- "-$(stored group)"
    flock --wait 10 "$JOB/lock" true
  fi
}

case "${1:-}" in
  start | supervise | status | poll | logs | stop) "$@" ;;
  *) echo "launch/tpu.sh runs this script on each worker. Use that one." >&2 && exit 2 ;;
esac
