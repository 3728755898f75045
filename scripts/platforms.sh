#!/usr/bin/env bash
# Run the tests on another system, which is set up in a folder of its own and kept for next time.
#
#   scripts/platforms.sh PLATFORM [PYTEST ARGUMENT...]
#
#   glibc-2.17     CentOS 7's loader and C library, with the lowest version of every dependency
#   glibc-2.41     Debian 13 in a chroot, with its own Python and compiler; this takes root
#   python-3.14    envdoctor and the examined Python are both 3.14
#   python-3.14t   the same on the free-threaded build
#   aarch64        the examined Python and the fixtures are for aarch64, and run under qemu
#
# It needs micromamba, uv and an x86-64 Debian. PLATFORMS_FOLDER says where the systems are kept.
set -euo pipefail
ulimit -c 0
checkout=$(cd "$(dirname "$0")/.." && pwd)
platform=${1:-}
folder=${PLATFORMS_FOLDER:-${XDG_CACHE_HOME:-$HOME/.cache}/envdoctor-platforms}/$platform
arguments=("${@:2}")
cd "$checkout"

# conda_environment PACKAGE... makes one in $folder/base.
conda_environment() {
  micromamba create --yes --quiet --channel conda-forge --prefix "$folder/base" "$@"
}

# install_envdoctor PYTHON [UV OPTION...] makes $folder/venv. Its own dependencies must be wheels.
install_envdoctor() {
  "$1" -m venv --without-pip "$folder/venv"
  uv pip install --quiet --python "$folder/venv" --only-binary :all: "${@:2}" -r pyproject.toml
  uv pip install --quiet --python "$folder/venv" --only-binary numpy --editable ".[test]"
}

run_tests() {
  "$folder/venv/bin/python" -m pytest -n 4 -p no:cacheprovider -r fEs "${arguments[@]}" "$@"
}

set_up_old_glibc() {
  conda_environment python=3.11 sysroot_linux-64=2.17 gcc=12 gxx=12 patchelf
  local base=$folder/base
  local libraries=$base/x86_64-conda-linux-gnu/sysroot/lib64
  # Into a new file, since conda's may be a hard link into its package cache.
  "$base/bin/patchelf" --set-interpreter "$libraries/ld-linux-x86-64.so.2" \
    --force-rpath --set-rpath "$libraries:$base/lib" --output "$base/patched" "$base/bin/python3.11"
  chmod +x "$base/patched"
  mv "$base/patched" "$base/bin/python3.11"
  install_envdoctor "$base/bin/python" --resolution lowest-direct
}

set_up_debian_13() {
  command -v debootstrap >/dev/null || apt-get install -qqy debootstrap
  local mirror
  # shellcheck disable=SC2016  # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' | grep -vm1 security || true)
  debootstrap --variant=minbase --include=python3-venv,g++,gdb,git,patch,procps \
    trixie "$folder/root" "$mirror" >/dev/null
  in_debian_13 python3 -m venv /opt/venv
  local site=("$folder"/root/opt/venv/lib/python3.*/site-packages)
  [[ ${site[0]} =~ python(3\.[0-9]+) ]]
  uv pip install --quiet --python-version "${BASH_REMATCH[1]}" --only-binary :all: \
    --target "${site[0]}" --requirements pyproject.toml --extra test
  echo "$checkout" >"${site[0]}/envdoctor.pth"
}

# The mounts are in a namespace of their own, and so end with the command.
in_debian_13() {
  # shellcheck disable=SC2016  # the inner shell expands them
  unshare --mount bash -ec '
    root=$1 checkout=$2; shift 2
    mkdir -p "$root$checkout"
    mount --bind "$checkout" "$root$checkout"
    mount --rbind /dev "$root/dev"
    mount --types proc proc "$root/proc"
    exec chroot "$root" env -i -C "$checkout" HOME=/root LANG=C.UTF-8 PATH=/usr/bin "$@"
  ' bash "$folder/root" "$checkout" "$@"
}

set_up_aarch64() {
  command -v aarch64-linux-gnu-g++ >/dev/null || apt-get install -qqy g++-aarch64-linux-gnu
  conda_environment --platform linux-aarch64 --no-pyc python=3.12
  # Only unpacked, since installing it would register qemu with the kernel.
  (cd "$folder" && apt-get download -qq qemu-user-static && dpkg -x qemu-user-static*.deb qemu)
  # With its own name as argv[0], Python finds the virtual environment that it was started from.
  cat >"$folder/base/bin/emulated" <<END
#!/bin/sh
exec "$folder/qemu/usr/bin/qemu-aarch64-static" -L /usr/aarch64-linux-gnu -0 "\$0" \\
  "$folder/base/bin/python3.12" "\$@"
END
  chmod +x "$folder/base/bin/emulated"
  install_envdoctor python3
}

set_up_python() {
  conda_environment "$@"
  install_envdoctor "$folder/base/bin/python"
}

# once SET_UP... starts afresh, unless an earlier run got to the end.
once() {
  if [[ ! -e $folder/ready ]]; then
    rm -rf "$folder"
    mkdir -p "$folder"
    "$@"
    touch "$folder/ready"
  fi
}

case $platform in
  glibc-2.17)
    once set_up_old_glibc
    CC=$folder/base/bin/gcc CXX=$folder/base/bin/g++ run_tests
    ;;
  glibc-2.41)
    once set_up_debian_13
    in_debian_13 /opt/venv/bin/python -m pytest -n 4 -p no:cacheprovider -r fEs "${arguments[@]}"
    ;;
  python-3.14)
    once set_up_python python=3.14 'python_abi=*=*_cp314'
    run_tests
    ;;
  python-3.14t)
    once set_up_python python-freethreading=3.14
    run_tests
    ;;
  aarch64)
    once set_up_aarch64
    CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ FIXTURE_PYTHON=$folder/base/bin/emulated \
      run_tests
    ;;
  *)
    sed -n '2,/^set /s/^# \?//p' "$0" >&2
    exit 2
    ;;
esac
