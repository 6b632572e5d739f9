# Timing steps, and running one on spare processor time. For .ci/run and the scripts behind `make test`.
# shellcheck shell=bash

# Usage: note NAME STATUS SECONDS
note() {
    local outcome=ok
    (($2 == 0)) || outcome=FAILED
    printf '%4d:%02d  %-6s  %s\n' $(($3 / 60)) $(($3 % 60)) $outcome "$1"
}

# Usage: timed NAME COMMAND...
# Prints the command's time and outcome, adds them to the file $STEP_TIMES, and returns its status.
timed() {
    local began=$SECONDS status=0
    "${@:2}" || status=$?
    note "$1" $status $((SECONDS - began)) | tee --append "$STEP_TIMES" >&2
    return $status
}

# Prints a table of every step however this script ends, unless the script that called it will.
keep_times() {
    owns_times=false aside_pid=
    if [[ ! ${STEP_TIMES-} ]]; then
        STEP_TIMES=$(mktemp) owns_times=true
        export STEP_TIMES
    fi
    trap 'finish $?' EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM
}

# Usage: finish STATUS
finish() {
    if [[ $aside_pid ]]; then
        kill -- "-$aside_pid" 2>/dev/null || true
        await_aside || true
    fi
    if $owns_times; then
        printf '\n  min:s  result  step\n'
        cat "$STEP_TIMES"
        note 'in all' "$1" $SECONDS
        rm "$STEP_TIMES"
    fi
}

# Usage: start_aside COMMAND...
# Starts a command that gets the processor only when nothing else wants it. It has no terminal, and so no sudo.
start_aside() {
    aside_log=$(mktemp)
    # Linux may share the processor out among sessions first, and each daemon of a test cluster has one. A process's
    # nice value counts only inside its session, so the command gets a session of its own, and that is made nice too.
    # shellcheck disable=SC2016
    setsid nice -n 19 bash -c 'echo 19 2>/dev/null >/proc/self/autogroup; source "$0"; "$@"' "${BASH_SOURCE[0]}" "$@" \
        &>"$aside_log" &
    aside_pid=$!
}

# Waits for that command, prints its output, and returns its status.
await_aside() {
    local status=0
    wait "$aside_pid" || status=$?
    aside_pid=
    cat "$aside_log"
    rm "$aside_log"
    return $status
}
