#!/bin/sh
# Installs or upgrades edge-biomass from this checkout, on JetPack 6.1 or later, Debian or Ubuntu.
set -eu

usage() {
    cat <<END
Usage: sudo $0 ROLE [--extras LIST] [--root DIR]

  ROLE      lidar-drone, camera-drone, harvester, device (finished samples only), or station
  --extras  support for more sensors, such as ouster,video
  --root    install into DIR, such as a mounted image, and leave this system alone

An existing config, password, key or result is never changed.
END
}

fail() {
    echo "install.sh: $1" >&2
    exit 2
}

here=$(cd "$(dirname "$0")" && pwd)
role='' more='' root='' python=${PYTHON:-/usr/bin/python3}
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) usage && exit 0 ;;
    --extras | --root)
        [ -n "${2:-}" ] || fail "$1 needs a value."
        if [ "$1" = --root ]; then root=$(realpath -m "$2"); else more=,$2; fi
        shift
        ;;
    lidar-drone | camera-drone | harvester | device | station) role=$1 ;;
    *) fail "'$1' is not a role or an option. See --help." ;;
    esac
    shift
done

name=edge-biomass config=device.yaml example=$role.yaml groups='video render dialout'
case $role in
lidar-drone | harvester) extras=geo,lidar,position ;;
camera-drone) extras=geo,position,video ;;
device) extras=geo ;;
station) extras='' name=edge-biomass-station config=station.env example=station.env groups='' ;;
*) usage >&2 && exit 2 ;;
esac

[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "Run it with sudo."
command -v systemd-sysusers >/dev/null || fail "This system has no systemd."
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "It needs Python 3.10 or later. Set PYTHON to one."
"$python" -c 'import ensurepip' 2>/dev/null || fail "First run: apt install python3-venv"

shared='' pin=''
if [ -f "$root/etc/nv_tegra_release" ]; then
    # JetPack 6.1 is release 36.4, and the first with TensorRT 10.
    release=$(sed -n 's/^# R\([0-9]*\) .*REVISION: \([0-9]*\).*/\1 \2/p' "$root/etc/nv_tegra_release")
    major=${release% *} minor=${release#* }
    [ $((${major:-0} * 100 + ${minor:-0})) -ge 3604 ] || fail "It needs JetPack 6.1 or later."
    shared=--system-site-packages # TensorRT comes with JetPack.
    [ "$role" = station ] || extras=$extras,tensorrt
    [ "$major" != 36 ] || pin='numpy<2'
fi

umask 022
venv=/opt/edge-biomass etc=$root/etc/edge-biomass
extras=$(echo "$extras$more" | sed 's/ouster/lidar,ros/; s/^,//')
"$python" -m venv $shared "$root$venv"
"$root$venv/bin/python" -m pip install "$(dirname "$here")${extras:+[$extras]}" $pin
case $more in # One of its pins has no aarch64 wheel.
*ouster*) "$root$venv/bin/python" -m pip install --no-deps ouster-sdk==1.0.1 ;;
esac
mkdir -p "$etc" "$root/etc/sysusers.d" "$root/etc/systemd/system" "$root/usr/local/bin"
# pip's own launcher would name the image's mount point.
printf '#!/bin/sh\nexec %s -I -m edge_runtime "$@"\n' "$venv/bin/python" |
    install -m 755 /dev/stdin "$root/usr/local/bin/biomass"

{
    echo "u $name - \"Crop biomass\" /var/lib/$name"
    for group in $groups; do echo "m $name $group"; done
} >"$root/etc/sysusers.d/$name.conf"
systemd-sysusers --root="${root:-/}" "$name.conf"

# A camera's URL can hold a password, so only the service's group reads the config.
gid=$(sed -n "s/^$name:[^:]*:\([0-9]*\):.*/\1/p" "$root/etc/group")
if [ ! -e "$etc/$config" ]; then # Two devices must not share a name.
    sed "s/^device: .*/device: $role-$(od -An -N2 -tx2 /dev/urandom | tr -d ' ')/" "$here/$example" |
        install -m 640 -g "$gid" /dev/stdin "$etc/$config"
fi
for secret in mqtt-password mqtt-key; do
    [ -e "$etc/$secret" ] || install -m 600 /dev/null "$etc/$secret"
done
install -m 644 "$here/$name.service" "$root/etc/systemd/system/"
systemctl --root="${root:-/}" enable "$name.service"
if [ -z "$root" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart --no-block "$name.service"
fi

echo "Installed. Edit /etc/edge-biomass/$config, then run: sudo systemctl start $name"
