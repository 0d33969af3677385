#!/bin/sh
# install.sh [--uninstall]: puts the agent and its service from this folder on a systemd machine.
# It keeps existing settings, restarts the service if it runs, and otherwise starts nothing.
set -eu
cd "$(dirname "$0")"
PATH=$PATH:/usr/sbin:/sbin
umask 022

NAME=virtprof-agent
UNIT=/etc/systemd/system/$NAME.service
FOR_OLD_SYSTEMD=$UNIT.d/10-old-systemd.conf
FILES="
755 $NAME          /usr/local/bin/$NAME
644 $NAME.service  $UNIT
644 $NAME.udev     /etc/udev/rules.d/60-$NAME.rules
644 $NAME.1        /usr/local/share/man/man1/$NAME.1
644 $NAME.bash     /usr/local/share/bash-completion/completions/$NAME"

fail() {
    echo "install.sh: $1" >&2
    exit 1
}

# Not so while an image is being built.
systemd_runs() {
    [ -d /run/systemd/system ]
}

# Such as Amazon Linux 2's, which cannot give capabilities to a user, and knows no groups of calls.
suit_old_systemd() {
    rm -f $FOR_OLD_SYSTEMD
    [ "$(systemctl --version | sed -n '1s/^systemd \([0-9]*\).*/\1/p')" -lt 239 ] || return 0
    install -d -m 700 -o root /var/lib/$NAME
    mkdir -p $UNIT.d
    printf '%s\n' '[Service]' User=root ProtectSystem=full "ReadWriteDirectories=/var/lib/$NAME" \
        SystemCallFilter= RestrictAddressFamilies= >$FOR_OLD_SYSTEMD
    rm /etc/udev/rules.d/60-$NAME.rules # root has the port already, and could not open another's
}

install_all() {
    sha256sum --quiet -c SHA256SUMS || fail "these files are damaged: fetch the tarball again"
    ./$NAME --version >/dev/null 2>&1 ||
        fail "this agent does not run here: take the tarball for $(uname -m), and unpack it where programs may run"
    getent group $NAME >/dev/null || groupadd --system $NAME
    getent passwd $NAME >/dev/null ||
        useradd --system -g $NAME --no-create-home -d /var/lib/$NAME -s /sbin/nologin $NAME
    echo "$FILES" | while read -r mode file place; do
        [ -z "$mode" ] || install -D -m "$mode" "$file" "$place"
    done
    [ -e /etc/default/$NAME ] || install -D -m 644 $NAME.default /etc/default/$NAME
    suit_old_systemd
    if systemd_runs; then
        systemctl daemon-reload
        # A container has no udev, and no port either.
        { udevadm control --reload && udevadm trigger --subsystem-match=virtio-ports; } 2>/dev/null ||
            true
        systemctl try-restart $NAME
    fi
    echo "Installed. Check /etc/default/$NAME, then: systemctl enable --now $NAME"
}

uninstall_all() {
    if [ -e $UNIT ]; then
        ! systemd_runs || systemctl stop $NAME
        systemctl --quiet --no-reload disable $NAME
    fi
    echo "$FILES" | while read -r _ _ place; do
        [ -z "$place" ] || rm -f "$place"
    done
    rm -f $FOR_OLD_SYSTEMD
    ! systemd_runs || systemctl daemon-reload
    echo "Removed. /etc/default/$NAME, /var/lib/$NAME and the account $NAME are kept."
}

case $* in
'') action=install_all ;;
--uninstall) action=uninstall_all ;;
*) echo "usage: install.sh [--uninstall]" >&2 && exit 2 ;;
esac
[ "$(id -u)" -eq 0 ] || fail "run this as root: sudo $0 $*"
command -v systemctl >/dev/null || fail "there is no systemd here: copy $NAME anywhere, and run it"
$action
