#!/bin/sh
# release.sh deb|dist BUILD -lLIBRARY...: packs what is built in BUILD, into BUILD/deb or BUILD/dist.
# The libraries are those in the static agent, whose licences go with it.
set -eu
umask 022

kind=$1 build=$(realpath "$2")
shift 2
libraries=$(printf '%s\n' "$@" -lc -lgcc | sed 's/^-l//' | sort -u)
out=$build/$kind
version=$("$build/virtprof-agent" --version | cut -d ' ' -f 2)
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# Debian has recorded some files under /lib, and others under /usr/lib.
owner_of() {
    file=$(realpath -e "$1")
    { dpkg-query -S "$file" || dpkg-query -S "${file#/usr}"; } 2>/dev/null | grep -o '^[^:,]*' || {
        echo "cannot tell the licence of $file: it is from no package" >&2
        exit 1
    }
}

# One line for each source package that the agent holds code of: a package's name, then the source.
# shellcheck disable=SC2086 # CC holds several words, and the others are lists
find_sources() {
    packages=libxxhash-dev # all in its header
    for library in $libraries; do
        packages="$packages $(owner_of "$(${CC:-cc} -print-file-name="lib$library.a")")"
    done
    dpkg-query -W -f '${Package} ${source:Package} (= ${source:Version})\n' $packages | sort -u -k 2
}

copy_licenses() {
    mkdir -p "$1"
    echo "$sources" | while read -r package source _; do
        cp "/usr/share/doc/$package/copyright" "$1/$source.txt"
    done
}

# binutils knows one architecture only, and elfutils cannot strip what GNU ld has linked statically.
strip_agent() {
    strip --remove-section=.comment "$1" 2>/dev/null || eu-strip --remove-comment "$1"
}

stage() {
    ${MAKE:-make} -s --old-file=all "$1" BUILD="$build" PREFIX=/usr DESTDIR="$2"
}

make_deb() {
    tree=$out/source
    mkdir "$tree"
    cp -r packaging/debian "$tree"
    stage install-agent "$tree/staged/virtprof-agent"
    stage install-host "$tree/staged/virtprof"
    for agent in "$tree"/staged/virtprof/usr/libexec/virtprof/*/*; do
        strip_agent "$agent"
    done
    for package in virtprof virtprof-agent; do
        copy_licenses "$tree/staged/$package/usr/share/doc/$package/licenses"
        echo "$sources" | cut -d ' ' -f 2- | paste -s -d , |
            sed 's/^/virtprof:Built-Using=/' >"$tree/staged/$package.substvars"
    done
    cp packaging/systemd/virtprof-agent.* packaging/systemd/virtprof.sysusers "$tree/debian"
    for suffix in service default; do
        cp packaging/systemd/virtprof-collector.$suffix "$tree/debian/virtprof.virtprof-collector.$suffix"
    done
    printf '%s\n\n  * Release %s.\n\n -- %s  %s\n' "virtprof ($version) unstable; urgency=medium" \
        "$version" "$(sed -n 's/^Maintainer: //p' packaging/debian/control)" \
        "$(date -R -u -d "@$SOURCE_DATE_EPOCH")" >"$tree/debian/changelog"
    (cd "$tree" && MAKEFLAGS='s --no-print-directory' DH_QUIET=1 debian/rules binary)
    rm -r "$tree"
}

make_tarball() {
    name=virtprof-agent-$version-linux-$1
    tree=$out/$name
    copy_licenses "$tree/licenses"
    # Debian's files refer to these by their path.
    grep -oh '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' "$tree"/licenses/* | sort -u |
        while read -r text; do [ ! -e "$text" ] || cp "$text" "$tree/licenses"; done
    cp packaging/debian/copyright "$tree/licenses/virtprof.txt"
    cp "$build/$1/virtprof-agent" "$tree"
    strip_agent "$tree/virtprof-agent"
    "$build/virtprof-agent" help --manual >"$tree/virtprof-agent.1"
    "$build/virtprof-agent" help --completion >"$tree/virtprof-agent.bash"
    cp packaging/install.sh packaging/systemd/virtprof-agent.default \
        packaging/systemd/virtprof-agent.udev "$tree"
    sed 's|=/usr/bin/|=/usr/local/bin/|' packaging/systemd/virtprof-agent.service \
        >"$tree/virtprof-agent.service"
    (cd "$tree" && find . -type f | sort | xargs sha256sum) >"$out/sums"
    mv "$out/sums" "$tree/SHA256SUMS"
    tar -C "$out" -czf "$tree.tar.gz" --sort=name --owner=0 --group=0 --numeric-owner \
        --mtime="@$SOURCE_DATE_EPOCH" "$name"
    rm -r "$tree"
}

make_dist() {
    make_tarball x86_64
    make_tarball arm64
}

sources=$(find_sources)
rm -rf "$out"
mkdir "$out"
"make_$kind"
cd "$out"
sha256sum virtprof* >SHA256SUMS
printf '  PACK   %s\n' "$out"/virtprof*
