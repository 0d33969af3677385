#!/bin/sh
# unpack.sh KIND ARCH [--release NAME] [PACKAGE...]: prints the path of a folder in which Debian
# packages for ARCH (x86_64 or arm64) lie unpacked. It installs nothing, and needs no privilege.
#
#   sysroot   the libraries that the agent and the workloads link with
#   kernel    one kernel package: the distribution's default, unless one is named
#   root      the named packages, with all that they depend on
#
# VIRTPROF_CACHE        where the folders are kept (~/.cache/virtprof); checkouts may share it
# VIRTPROF_APT_SOURCES  an apt .list or .sources file to use instead of the system's
set -eu

SYSROOT_PACKAGES="libdw-dev libelf-dev libbpf-dev libprotobuf-c-dev libzstd-dev zlib1g-dev
    liblzma-dev libbz2-dev libjansson-dev libssl-dev libiberty-dev libpfm4-dev libxxhash-dev
    libutf8proc-dev libseccomp-dev"

fail() {
    printf 'unpack.sh: %s\n  %s\n' "$1" "$2" >&2
    exit 1
}

# apt with a state of its own, in which nothing is installed and the system's hooks are off.
write_apt_settings() {
    mkdir -p "$state/lists/partial" "$work/archives/partial"
    cat <<END
#clear APT::Update;
#clear APT::Architectures;
#clear DPkg;
APT::Architecture "$debian_arch";
APT::Architectures { "$debian_arch"; };
APT::Install-Recommends "false";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Acquire::Retries "3";
Debug::NoLocking "true";
Dir::State::Lists "$state/lists";
Dir::State::status "/dev/null";
Dir::State::extended_states "$state/extended_states";
Dir::Cache "$state";
Dir::Cache::archives "$work/archives";
Dir::Cache::pkgcache "pkgcache.bin";
END
    if [ -n "$sources" ]; then
        printf 'Dir::Etc::SourceList "%s";\nDir::Etc::SourceParts "/dev/null";\n' "$sources"
    fi
}

apt_get() {
    apt-get -c "$work/apt.conf" -qq -y "$@" >&2
}

# The package that a metapackage stands for, such as gcc-12 for gcc.
versioned() {
    apt-cache -c "$work/apt.conf" depends "$1" | sed -n "s/^ *Depends: \($2[0-9].*\)/\1/p" | head -n 1
}

# Another Debian release, from the same mirror.
switch_release() {
    # shellcheck disable=SC2016 # apt expands this
    mirror=$(apt-get -c "$work/apt.conf" indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
    sources=$work/release.list
    echo "deb $mirror $release main" >"$sources"
    write_apt_settings >"$work/apt.conf"
    apt_get update
}

# shellcheck disable=SC2086 # $packages is a list
download() {
    apt_get update || true # a source without this architecture need not matter
    [ -z "$release" ] || switch_release || return
    case $kind in
    sysroot)
        gcc=$(versioned gcc gcc-)
        apt_get install --download-only "libstdc++-${gcc#gcc-}-dev" $packages
        ;;
    kernel)
        packages=${packages:-linux-image-$debian_arch}
        image=$(versioned "$packages" linux-image-)
        (cd "$work/archives" && apt_get download "${image:-$packages}")
        ;;
    root)
        apt_get install --download-only $packages
        ;;
    esac
}

unpack() {
    for folder in bin sbin lib lib64; do
        mkdir -p "$work/root/usr/$folder"
        ln -s "usr/$folder" "$work/root/$folder"
    done
    for archive in "$work"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$archive" |
            tar -x -C "$work/root" --keep-directory-symlink --no-same-owner \
                --exclude=./usr/share/doc --exclude=./usr/share/man --exclude=./usr/share/locale
    done
    # An absolute link would lead out of the folder, to this machine's own libraries.
    find "$work/root" \( -lname '/lib/*' -o -lname '/usr/*' \) | while read -r link; do
        ln -sfnr "$work/root$(readlink "$link")" "$link"
    done
}

usage="usage: unpack.sh sysroot|kernel|root x86_64|arm64 [--release NAME] [PACKAGE...]"
[ $# -ge 2 ] || fail "too few arguments" "$usage"
kind=$1 arch=$2 release=
shift 2
if [ "${1-}" = --release ]; then
    release=${2:?$usage}
    shift 2
fi
case $kind in
sysroot) packages="$SYSROOT_PACKAGES $*" ;;
kernel | root) packages=$* ;;
*) fail "unknown kind '$kind'" "$usage" ;;
esac
case $arch in
x86_64) debian_arch=amd64 ;;
arm64) debian_arch=arm64 ;;
*) fail "unknown architecture '$arch'" "use x86_64 or arm64" ;;
esac

cache=$(realpath -m "${VIRTPROF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/virtprof}")
sources=${VIRTPROF_APT_SOURCES:+$(realpath -e "$VIRTPROF_APT_SOURCES")}
recipe=$({ echo "$release$packages" && cat "${sources:-/dev/null}"; } | sha256sum | cut -c 1-10)
result=$cache/$kind-$arch-$recipe
state=$cache/apt-$arch
work=$state/work

# A result appears by one rename, so whoever finds it needs no lock.
if [ ! -d "$result" ]; then
    command -v apt-get >/dev/null ||
        fail "cannot fetch the $arch $kind: there is no apt-get" "use Debian, or a container of it"
    mkdir -p "$state"
    exec 9>"$state/lock"
    flock 9
fi
if [ ! -d "$result" ]; then
    echo "  FETCH  $result" >&2
    rm -rf "$work"
    mkdir "$work"
    write_apt_settings >"$work/apt.conf"
    download || fail "cannot fetch the $arch $kind" \
        "if apt's sources lack $debian_arch, name a file of sources that have it in VIRTPROF_APT_SOURCES"
    unpack
    mv "$work/root" "$result"
    rm -rf "$work"
fi
echo "$result"
