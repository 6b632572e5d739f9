# What the scripts that fetch or run other projects' programs share.
# shellcheck shell=bash

# shellcheck disable=SC2034
tools=$(realpath --canonicalize-missing "${TESTBED_TOOLS:-$(dirname "$0")/../target/tools}")
# What to suggest when a download fails.
remedy='install micromamba'

say() {
    echo "${0##*/}: $*" >&2
}

fail() {
    say "$@"
    exit 1
}

# As Go projects name it.
architecture() {
    case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) uname -m ;;
    esac
}

# Usage: conda_create PREFIX PACKAGE...
conda_create() {
    local installer
    installer=$(type -P micromamba || type -P conda) || return 1
    say "installing ${*:2} from conda-forge into $1"
    rm -rf "$1"
    "$installer" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# Unpacks a package of the machine's distribution into $tools/PACKAGE, because installing it would start a server.
# Fails without apt.
# Usage: unpack_package PACKAGE
unpack_package() {
    local dir=$tools/$1
    [[ ! -f $dir/DEBIAN/control ]] || return 0
    command -v apt-get >/dev/null || return 1
    say "unpacking $1 from the distribution's package into $dir"
    rm -rf "$dir"
    mkdir -p "$dir"
    if ! (cd "$dir" && apt-get download -qq "$1" 2>/dev/null); then
        "$(dirname "$0")/as-root" 'to update the package lists' apt-get update -qq >&2 || return 1
        (cd "$dir" && apt-get download -qq "$1") || return 1
    fi
    dpkg-deb --extract "$dir/$1"_*.deb "$dir" && dpkg-deb --control "$dir/$1"_*.deb "$dir/DEBIAN" && rm "$dir/$1"_*.deb
}

# Unpacks a package of any release of Debian, from the mirror that the machine uses. Fails on other distributions.
# Usage: unpack_from_debian SUITE PACKAGE DIR
unpack_from_debian() {
    local mirror state=$3/apt status=0
    command -v apt-get >/dev/null || return 1
    # shellcheck disable=SC2016 # apt expands these.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian/?$' | sed -n 1p)
    [[ $mirror ]] || return 1
    say "unpacking $2 from Debian $1 into $3"
    rm -rf "$3"
    mkdir -p "$state/lists/partial" "$state/sources.list.d"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >"$state/sources.list"
    # The machine's settings, such as a proxy, still hold. Its lists, its cache and its hooks stay out of this.
    cat >"$state/apt.conf" <<END
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/sources.list.d";
Dir::State::Lists "$state/lists";
Dir::State::status "/dev/null";
Dir::Cache "$state";
Acquire::Languages "none";
APT::Sandbox::User "$(id -un)";
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
END
    (cd "$state" && apt-get -qq -c apt.conf update && apt-get -qq -c apt.conf download "$2") &&
        dpkg -x "$state/$2"_*.deb "$3" || status=1
    rm -rf "$state"
    return $status
}

fetch() {
    curl --fail --silent --show-error --location --retry 3 "$@" || fail "cannot download ${*: -1}; $remedy"
}

# Usage: download URL SHA256 FILE
download() {
    fetch --output "$3.part" "$1"
    if [[ $(sha256sum <"$3.part") != "$2  -" ]]; then
        rm "$3.part"
        fail "$1 does not match its published checksum; try again, or use another mirror"
    fi
    mv "$3.part" "$3"
}
