#!/bin/sh
# The device's side of `sonde enroll`, which needs only BusyBox. Nothing that is in use changes before `commit`.
#   install FOLDER <BUNDLE, or prepare FOLDER:      makes a key, and prints its public half
#   commit FOLDER LISTEN CA CERTIFICATE <REVOKED:   prints "enrolled PORT ADDRESS"
set -eu
umask 022
step=$1 home=$2

fail() {
    echo "on the device: $*" >&2
    exit 1
}

if [ -z "$home" ]; then
    if [ "$(id -u)" = 0 ]; then home=/opt/sonde; else home=$HOME/sonde; fi
    # Debian's package keeps its config there.
    if [ "$step" != install ] && [ ! -e "$home" ] && [ -e /etc/sonde/sonded.conf ]; then home=/etc/sonde; fi
fi
case $home in /*) ;; *) home=$HOME/${home#\~/} ;; esac
stage=$home/.enroll config=$home/sonded.conf

setting() {
    sed -n "s/^[[:space:]]*$1[[:space:]]*:[[:space:][]*[\"']\([^\"']*\).*/\1/p" "$config" 2>/dev/null | head -n 1
}

configure() {
    { sed "/^[[:space:]]*$1[[:space:]]*:/d" "$stage/config" && printf '%s: "%s"\n' "$1" "$2"; } >"$config"
    cp "$config" "$stage/config"
}

control() {
    if [ -x "$home/service" ]; then "$home/service" "$1" >/dev/null; else systemctl "$1" sonded; fi
}

begin() {
    rm -rf "$stage"
    mkdir -p "$stage/certs" || fail "$home must be writable; choose another folder with --dir"
    trap 'rm -rf "$stage"' EXIT
}

make_key() {
    "$1" --make-key "$stage/certs/identity.key" || fail "$1 made no key; --install a newer bundle"
    trap - EXIT
}

install() {
    begin
    if ! tar -xzf - -C "$stage" || [ ! -e "$stage/sonde/service" ]; then
        fail "that is no whole bundle from deploy/bundle, or $home is full"
    fi
    "$stage/sonde/bin/sonded" --version >/dev/null 2>&1 ||
        fail "this bundle does not run here; it needs the one for $(uname -m), and a --dir without noexec"
    make_key "$stage/sonde/bin/sonded"
}

prepare() {
    sonded=$home/bin/sonded
    [ -x "$home/service" ] || { [ -e "$config" ] && sonded=$(command -v sonded); } ||
        fail "Sonde is not installed in $home; give a bundle with --install, or its folder with --dir"
    begin
    make_key "$sonded"
}

# One by one, which leaves alone what else is there, and what running programs have mapped.
move_files() {
    (cd "$1" && find . ! -type d) | while IFS= read -r file; do
        mkdir -p "$2/${file%/*}"
        mv -f "$1/$file" "$2/$file"
    done
}

go_back() {
    move_files "$stage/old-certs" "$certs"
    cat "$stage/old-config" >"$config"
    if [ -n "$was_running" ]; then control start || true; fi
    fail "the server did not start, so it keeps its earlier certificate and config"
}

commit() {
    [ -e "$stage/certs/identity.key" ] || fail "another enrolment got in the way; try again"
    trap 'rm -rf "$stage"' EXIT
    printf %s "$2" >"$stage/certs/ca.crt"
    printf %s "$3" >"$stage/certs/identity.crt"
    cat >"$stage/certs/revoked"
    certs=$(setting certs)
    certs=${certs:-$home/certs}
    (umask 077 && mkdir -p "$certs" "$stage/old-certs")
    cp -pR "$certs/." "$stage/old-certs"
    # The list only grows, even if this host's copy is out of date.
    if [ -e "$certs/revoked" ]; then sort -u "$certs/revoked" "$stage/certs/revoked" >"$stage/revoked"; fi
    if [ -e "$stage/revoked" ]; then mv "$stage/revoked" "$stage/certs"; fi
    touch "$config"
    cp "$config" "$stage/old-config"
    awk 1 "$config" >"$stage/config"

    # From here on, a link that breaks must not leave the device without a server.
    trap '' HUP PIPE
    was_running=''
    if [ -x "$home/service" ] || [ ! -e "$stage/sonde" ]; then
        if control status >/dev/null; then was_running=1 && control stop; fi
    fi
    if [ -e "$stage/sonde" ]; then move_files "$stage/sonde" "$home"; fi
    move_files "$stage/certs" "$certs"
    if [ -n "$1" ]; then configure listen "$1"; fi
    if ! grep -q '^[^#]*listen[[:space:]]*:' "$config"; then configure listen :50051; fi
    if [ ! -x "$home/service" ]; then configure certs "$certs"; fi
    sync "$config" "$certs" "$certs"/* 2>/dev/null || sync
    control start || go_back

    port=$(sed -n 's/^sonded: listening on [^u].*:\([0-9]*\)$/\1/p' "$home/sonded.log" 2>/dev/null | head -n 1)
    port=${port:-$(setting listen | sed 's/.*://')}
    echo "enrolled $port $(echo "${SSH_CONNECTION:-}" | cut -d ' ' -f 3)"
}

shift 2
"$step" "$@"
