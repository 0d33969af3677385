# shellcheck shell=bash disable=SC2154
# Completes from the caller's `commands`, which gives for each command its kind of operands, then
# its options. One that takes a value has the value's name after "=".

_virtprof_offer() {
    mapfile -t COMPREPLY < <(compgen "$@" -- "$word")
}

_virtprof_value() {
    case $1 in
    FILE | SOURCE) compopt -o default ;;
    DIR | PATH | STORE) compopt -o dirnames ;;
    PID) _virtprof_offer -W "$(cd /proc && echo [0-9]*)" ;;
    DEST) declare -F _known_hosts_real >/dev/null && _known_hosts_real -a -- "$word" ;;
    esac 2>/dev/null
}

# Once bash-completion is loaded, the profiled command completes its own arguments.
_virtprof_command() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    elif (($1 == COMP_CWORD)); then
        _virtprof_offer -c
    else
        _virtprof_value FILE
    fi
}

_virtprof_complete() {
    local word=${COMP_WORDS[COMP_CWORD]} operands options typed value at
    COMPREPLY=()

    if ((COMP_CWORD == 1)) || [[ ${COMP_WORDS[1]} == help ]]; then
        _virtprof_offer -W "${!commands[*]} help --help --version"
        return
    fi
    read -r operands options <<<"${commands[${COMP_WORDS[1]:-?}]-}"

    for ((at = 2; at < COMP_CWORD; at++)); do
        typed=${COMP_WORDS[at]}
        if [[ $typed == -- && $operands == command ]]; then
            _virtprof_command $((at + 1))
            return
        fi
        # bash makes three words of --name=value.
        [[ $typed == = ]] || value=$typed
    done
    [[ $word == = ]] && word=

    if [[ " $options " =~ \ "${value-?}"=([A-Z]*)\  ]]; then
        _virtprof_value "${BASH_REMATCH[1]}"
    elif [[ $word == -* || $operands != files ]]; then
        _virtprof_offer -W "--help $(grep -o -- '--[a-z][-a-z0-9]*' <<<"$options")"
    else
        _virtprof_value FILE
    fi
}
