#!/usr/bin/env bash
# Makes FOLDER/python: Arm's Python with LiteRT, run by qemu. For Debian 12 on any CPU.
#
#   apt-get install qemu-user
#   examples/arm/install.sh FOLDER
#   pytest --onnx2tf-runtime=python:FOLDER/python --onnx2tf-runtime=python_fp16:FOLDER/python
#
# It writes only in FOLDER, and needs neither root nor a second architecture in the system's apt.
set -euo pipefail

if [[ $# -ne 1 ]]; then
    echo "usage: $0 FOLDER" >&2
    exit 2
fi
if ! command -v qemu-aarch64 > /dev/null; then
    echo "qemu-aarch64 was not found. Install it: apt-get install qemu-user" >&2
    exit 1
fi
mkdir -p "$1"
folder=$(realpath "$1")
version=3.11 # Debian 12's Python.

# Debian's packages for Arm, through an apt state of their own.
apt_state=$(mktemp -d "$folder/apt.XXXXXX")
trap 'rm -rf "$apt_state"' EXIT
mkdir -p "$apt_state"/{lists,archives}/partial "$folder/root/proc"
touch "$apt_state/status"
apt=(
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o APT::Sandbox::User="$(id -un)" -o Dir::Cache="$apt_state"
    -o Dir::State::Lists="$apt_state/lists" -o Dir::State::status="$apt_state/status"
)
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends "python$version" libstdc++6
for package in "$apt_state"/archives/*.deb; do
    dpkg --extract "$package" "$folder/root"
done

# ml-dtypes 0.7.0 takes many seconds to import under qemu.
python3 -m pip install --quiet --upgrade --target "$folder/site" --python-version $version \
    --only-binary=:all: --platform manylinux_2_27_aarch64 --platform manylinux_2_28_aarch64 \
    --platform manylinux2014_aarch64 ai-edge-litert 'ml-dtypes!=0.7.0'

# XNNPACK chooses its kernels by /proc/cpuinfo, and crashes on the host's. This one describes a Neoverse N1, which has
# the dot products and the float16 arithmetic of a Cortex-A76.
for ((core = 0; core < $(getconf _NPROCESSORS_CONF); core++)); do
    printf '%s\t: %s\n' processor $core Features 'fp asimd' 'CPU implementer' 0x41 'CPU architecture' 8 \
        'CPU variant' 0x3 'CPU part' 0xd0c 'CPU revision' 1
    echo
done > "$folder/root/proc/cpuinfo"

# Last, so that an install that was cut short leaves nothing to run.
cat > "$folder/python" << WRAPPER
#!/bin/sh
here=\$(dirname "\$(realpath "\$0")")
export PYTHONHOME="\$here/root/usr" PYTHONPATH="\$here/site"
exec qemu-aarch64 -cpu neoverse-n1 -L "\$here/root" "\$here/root/usr/bin/python$version" "\$@"
WRAPPER
chmod +x "$folder/python"
