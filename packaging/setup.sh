#!/bin/sh
# setup.sh [GOAL...]          installs what these make goals need and this machine lacks
# setup.sh --check GROUP...   installs nothing, but fails if a need of these groups is not met
set -eu

# A line is a group, a Debian or Ubuntu package, and the sign that it is not needed:
# a command, a <header>, a python:module, or - for none but the package itself.
NEEDS='
build    gcc                         cc
build    libc6-dev                   <stdio.h>
build    clang                       clang
build    bpftool                     bpftool
build    pkg-config                  pkg-config
build    protobuf-c-compiler         protoc-c
build    esbuild                     esbuild
build    libbpf-dev                  <bpf/libbpf.h>
build    libbz2-dev                  <bzlib.h>
build    libdw-dev                   <elfutils/libdw.h>
build    libelf-dev                  <libelf.h>
build    libiberty-dev               <libiberty/demangle.h>
build    libjansson-dev              <jansson.h>
build    liblzma-dev                 <lzma.h>
build    libpfm4-dev                 <perfmon/pfmlib.h>
build    libprotobuf-c-dev           <protobuf-c/protobuf-c.h>
build    libseccomp-dev              <seccomp.h>
build    libssl-dev                  <openssl/ssl.h>
build    libutf8proc-dev             <utf8proc.h>
build    libxxhash-dev               <xxhash.h>
build    libzstd-dev                 <zstd.h>
build    zlib1g-dev                  <zlib.h>
host     libcurl4-openssl-dev        <curl/curl.h>
host     libisal-dev                 <isa-l/igzip_lib.h>
host     libevent-dev                <event2/event.h>
host     libsqlite3-dev              <sqlite3.h>
host     libvirt-dev                 <libvirt/libvirt.h>
host     libxml2-dev                 xml2-config
host     libncurses-dev              <curses.h>
cross    lld                         ld.lld
cross    xz-utils                    xz
dist     elfutils                    eu-strip
deb      debhelper                   dh
lintian  lintian                     lintian
demo     bash                        bash
demo     perl-base                   perl
unit     libclang-rt-dev             -
unit     libcmocka-dev               <cmocka.h>
pytest   python3-pytest              python:pytest
pytest   python3-pytest-xdist        python:xdist
pytest   python3-protobuf            python:google.protobuf
pytest   python3-zstandard           python:zstandard
pytest   protobuf-compiler           protoc
targets  openssl                     openssl
targets  redis-server                redis-server
targets  redis-tools                 redis-benchmark
targets  xz-utils                    xz
targets  sqlite3                     sqlite3
e2e      g++                         c++
e2e      golang-go                   go
e2e      libdebuginfod1              -
e2e      nodejs                      node
e2e      default-jdk-headless        javac
e2e      php-cli                     php
e2e      php-fpm                     -
e2e      php-xml                     -
e2e      ruby                        ruby
e2e      gunicorn                    python:gunicorn
e2e      python3-flask               python:flask
e2e      musl-tools                  musl-gcc
e2e      iproute2                    ip
e2e      cpuid                       cpuid
e2e      lld                         ld.lld
e2e      libfaketime                 -
e2e      bindfs                      bindfs
e2e      dwz                         dwz
e2e      llvm                        llvm-dwp
e2e      strace                      strace
e2e      tmux                        tmux
e2e      groff-base                  groff
e2e      mold                        mold
e2e      libboost-context-dev        -
e2e      elfutils                    eu-stack
perf     linux-perf                  perf
lab      libvirt-clients             virsh
lab      libvirt-daemon              libvirtd
lab      libvirt-daemon-driver-qemu  -
lab      clickhouse-server           clickhouse-server
lab      zookeeper                   -
lab      openssh-client              ssh
lab      qemu-system-arm             qemu-system-aarch64
lab      qemu-system-x86             qemu-system-x86_64
browser  chromium                    chromium
browser  chromium-driver             chromedriver
lab      firefox-esr                 firefox-esr
browser  fonts-dejavu-core           -
browser  python3-selenium            python:selenium
e2e      prometheus                  promtool
servers  nginx-light                 nginx
servers  postgresql                  pgbench
servers  wrk                         wrk
servers  default-jdk-headless        jcmd
lab      golang-go                   go
services libjetty9-java              -
services node-express                -
services node-typescript             -
services python3-numpy               python:numpy
services nginx-light                 nginx
services php-twig                    -
services puma                        puma
services ruby-sinatra                -
services wrk                         wrk
survey   brotli                      brotli
survey   bzip2                       bzip2
survey   caddy                       caddy
survey   ffmpeg                      ffmpeg
survey   git                         git
survey   gnupg                       gpg
survey   haproxy                     haproxy
survey   libopenblas0-pthread        -
survey   lz4                         lz4
survey   mariadb-client              mariadb-slap
survey   mariadb-server-core         mariadbd
survey   mksh                        mksh
survey   python3-numpy               python:numpy
survey   ripgrep                     rg
survey   zstd                        zstd
format   clang-format                clang-format
lint     clang-tidy                  clang-tidy
lint     python3-flake8              python:flake8
lint     npm                         npm
lint     shellcheck                  shellcheck
'

groups_of() {
    case $1 in
    "agent-$(uname -m | sed s/aarch64/arm64/)") echo build ;;
    agent*) echo build cross ;;
    dist) echo build host cross dist ;;
    deb) echo build host cross dist deb ;;
    demo) echo build host demo ;;
    test | test-runtimes | test-pgo | runtime-traces) echo build host demo unit pytest targets e2e perf ;;
    test-lab*) echo build host demo cross dist deb lintian pytest lab browser servers ;;
    test-asan | test-tsan) echo build host demo unit pytest targets e2e perf ;;
    fuzz) echo build host unit pytest ;;
    bench) echo build host pytest targets perf browser e2e servers services ;;
    survey) echo build host pytest targets e2e servers survey ;;
    lint) echo build host unit format lint ;;
    format) echo format ;;
    clean | uninstall) ;;
    *) echo build host ;;
    esac
}

# Servers that the tests start for themselves, and that Debian would start for the whole machine.
SERVICES='clickhouse-server|zookeeper|php.*-fpm|redis-server|postgresql|nginx|prometheus|mariadb|haproxy|caddy'

has_command() {
    PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null
}

# shellcheck disable=SC2086 # CC and CPPFLAGS hold several words
is_there() {
    case $2 in
    -) dpkg-query -W -f '${Status}' "$1" 2>/dev/null | grep -q 'ok installed' ;;
    \<*) printf '#if !__has_include(%s)\n#error\n#endif\n' "$2" | ${CC:-cc} ${CPPFLAGS-} -E - ;;
    python:*) "${PYTHON:-/usr/bin/python3}" -c "import ${2#python:}" ;;
    cc) has_command ${CC:-cc} ;;
    clang) has_command ${CLANG:-clang} ;;
    cpuid) [ "$(uname -m)" != x86_64 ] || has_command cpuid ;;
    *) has_command "$2" ;;
    esac >/dev/null 2>&1
}

# Prints the package and the sign of each need of these groups that is not met.
missing_in() {
    echo "$NEEDS" | while read -r group package sign; do
        case " $* " in
        *" ${group:-none} "*) is_there "$package" "$sign" || echo "$package $sign" ;;
        esac
    done | sort -u
}

list_missing() {
    echo "$missing" | while read -r package sign; do
        printf '    %-28s %s\n' "$package" "${sign#-}"
    done
}

give_up() {
    { echo "$1" && list_missing && echo "$2"; } >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=300 "$@"
}

enabled_services() {
    find /etc/systemd/system/multi-user.target.wants -name '*.service' -printf '%f\n' 2>/dev/null |
        grep -E "^($SERVICES)" || true
}

# Debian's packages ask this script whether they may start a service.
POLICY=/usr/sbin/policy-rc.d

hold_services() {
    enabled_before=$(enabled_services)
    own_policy=
    trap release_services EXIT
    trap 'exit 1' HUP INT TERM
    if [ ! -e $POLICY ]; then
        own_policy=$POLICY
        printf '#!/bin/sh\nexit 101\n' | as_root tee $POLICY >/dev/null
        as_root chmod 755 $POLICY
    fi
}

release_services() {
    [ -z "$own_policy" ] || as_root rm -f $POLICY
    has_command systemctl || return 0
    for service in $(enabled_services | grep -vxF "$enabled_before"); do
        echo "Leaving $service disabled: the tests start their own."
        as_root systemctl --quiet disable "$service" || true
    done
}

# shellcheck disable=SC2086 # $packages is a list
install_missing() {
    packages=$(echo "$missing" | cut -d ' ' -f 1 | tr '\n' ' ')
    if grep -qs '^ID.*ubuntu' /etc/os-release; then
        packages=$(echo "$packages" | sed 's/linux-perf/linux-tools-generic/')
    fi
    echo "Installing $packages"
    apt_get update || echo "Going on with the package lists that this machine has." >&2
    if echo "$packages" | grep -q clickhouse-server &&
        ! LC_ALL=C apt-cache policy clickhouse-server | grep -q 'Candidate: [0-9]'; then
        echo "This system has no package of ClickHouse, so its tests will be skipped." >&2
        packages=$(echo "$packages" | sed 's/clickhouse-server//')
    fi
    if echo "$packages" | grep -qE "$SERVICES"; then
        hold_services
    fi
    apt_get install --no-install-recommends $packages
}

if [ "${1-}" = --check ]; then
    shift
    missing=$(missing_in "$@")
    [ -z "$missing" ] || give_up "virtprof cannot be built without these:" "Run 'make setup'."
    exit
fi

[ "$(uname -s)" = Linux ] || { echo "virtprof is for Linux: use a Linux VM." >&2 && exit 1; }
[ $# -gt 0 ] || set -- all
missing=$(missing_in "$(for goal; do groups_of "$goal"; done | tr '\n' ' ')")
if [ -z "$missing" ]; then
    echo "Nothing to install for: $*"
elif ! has_command apt-get; then
    give_up "These are missing, by their Debian names and what each provides:" \
        "Install this system's equivalents, with static libraries, and run make again."
elif [ "$(id -u)" -ne 0 ] && ! has_command sudo; then
    give_up "These packages are missing, and there is no sudo:" \
        "As root, run: $0 $*"
else
    install_missing
fi
