# shellcheck shell=dash
# What --ssh gives to the far side's sh, on its standard input, which then carries the answers and
# the agent too. The braces make sh read all of this before it runs any; and nothing more is sent
# until it asks, so that what sh reads ahead is never another's.
{
    say() {
        printf '\nvirtprof-ssh %s\n' "$*"
    }

    # Ours alone, and on a file system that lets programs run.
    is_fit() {
        (umask 077 && mkdir -p "$1") && [ ! -L "$1" ] && [ -O "$1" ] && chmod 700 "$1" &&
            touch "$1/trial" && chmod 700 "$1/trial" && [ -x "$1/trial" ]
    } 2>/dev/null

    is_whole() {
        [ -f "$1" ] && [ "$(wc -c <"$1")" -eq "$size" ] || return
        ! command -v sha256sum >/dev/null || [ "$(sha256sum <"$1")" = "$hash  -" ]
    }

    receive() {
        say send
        head -c "$size" >"$agent.$$" && is_whole "$agent.$$" && chmod 700 "$agent.$$" &&
            mv -f "$agent.$$" "$agent" && return
        rm -f "$agent.$$"
        say not-saved "$folder"
        exit 1
    }

    say machine "$(uname -sm)"
    read -r hash size as || exit

    agent='' user=$(id -u)
    for folder in "${XDG_CACHE_HOME:-$HOME/.cache}/virtprof" "/var/tmp/virtprof-$user" \
        "/tmp/virtprof-$user"; do
        is_fit "$folder" && agent=$folder/virtprof-agent-$hash && break
    done
    [ -n "$agent" ] || { say no-place && exit 1; }
    is_whole "$agent" || receive
    touch "$agent"
    find "$folder" -maxdepth 1 -name 'virtprof-agent-*' -mtime +30 -exec rm -f {} + 2>/dev/null

    if [ "$as" = user ] || [ "$user" -eq 0 ]; then
        exec "$agent" relay
    fi
    command -v sudo >/dev/null || { say no-sudo && exit 1; }
    exec sudo -S -p "$(say password && echo ' ')" -- "$agent" relay 2>&1
}
