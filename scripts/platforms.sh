#!/usr/bin/env bash
# Run the tests on another system, which is set up in a folder of its own and kept for next time.
#
#   scripts/platforms.sh PLATFORM [PYTEST ARGUMENT...]
#
#   glibc-2.17     CentOS 7's loader and C library, with the lowest version of every dependency
#   glibc-2.41     Debian 13 in a chroot, with its own Python and compiler; this takes root
#   python-3.14    envdoctor and the examined Python are both 3.14
#   python-3.14t   the same on the free-threaded build
#   aarch64        Debian 12 for aarch64 in a machine that qemu emulates; this takes root, and hours
#
# It needs micromamba, uv and an x86-64 Debian. PLATFORMS_FOLDER says where the systems are kept.
set -euo pipefail
ulimit -c 0
checkout=$(cd "$(dirname "$0")/.." && pwd)
platform=${1:-}
folder=${PLATFORMS_FOLDER:-${XDG_CACHE_HOME:-$HOME/.cache}/envdoctor-platforms}/$platform
arguments=("${@:2}")
offline="not (wheels or tools)"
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
  "$folder/venv/bin/python" -m pytest -n 4 -m "$offline" -p no:cacheprovider -r fEs "${arguments[@]}" "$@"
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

debian_mirror() {
  # shellcheck disable=SC2016  # apt expands it
  apt-get indextargets --format '$(REPO_URI)' | grep -vm1 security || true
}

set_up_debian_13() {
  command -v debootstrap >/dev/null || apt-get install -qqy debootstrap
  debootstrap --variant=minbase --include=python3-venv,g++,gdb,git,patch,procps \
    trixie "$folder/root" "$(debian_mirror)" >/dev/null
  in_debian_13 python3 -m venv /opt/venv
  local site=("$folder"/root/opt/venv/lib/python3.*/site-packages)
  [[ ${site[0]} =~ python(3\.[0-9]+) ]]
  uv pip install --quiet --python-version "${BASH_REMATCH[1]}" --only-binary :all: \
    --target "${site[0]}" --requirements pyproject.toml --extra test
  echo "$checkout" >"${site[0]}/envdoctor.pth"
  mv "${site[0]}/bin/uv" "$folder/root/opt/venv/bin/"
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
  apt-get install -qqy --no-install-recommends qemu-system-arm mmdebstrap cpio >/dev/null
  local packages=linux-image-arm64,base-files,bash,dash,coreutils,mount,util-linux,libc-bin,sed,grep
  mmdebstrap --quiet --variant=extract --architectures=arm64 \
    --include="$packages,python3-venv,g++,gdb,git,patch,procps" \
    bookworm "$folder/root" "$(debian_mirror)"
  mv "$folder"/root/boot/vmlinuz-* "$folder/kernel"
  rm -r "$folder"/root/{lib/modules,usr/share/doc,usr/share/locale}
  local site=$folder/root/usr/local/lib/python3.11/dist-packages
  uv pip install --quiet --python-version 3.11 --python-platform aarch64-manylinux_2_28 \
    --only-binary :all: --target "$site" --requirements pyproject.toml --extra test
  echo /checkout >"$site/envdoctor.pth"
  mv "$site/bin/uv" "$folder/root/usr/bin/"
}

# A whole machine is emulated, since under qemu's user mode ptrace would see only qemu.
# Its one file system is in memory, and it gives the command's status in its last line.
in_aarch64() {
  local root=$folder/root
  rm -rf "$root/checkout"
  mkdir "$root/checkout"
  git ls-files -z | xargs -0 cp --parents --target-directory "$root/checkout"
  cat >"$root/init" <<END
#!/bin/bash
export HOME=/root LANG=C.UTF-8 PATH=/usr/bin:/bin:/sbin
mount -t proc proc /proc && mount -t sysfs sys /sys && mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm && mount -t devpts pts /dev/pts && ln -s /proc/self/fd /dev/fd
echo root:x:0:0::/root:/bin/bash >/etc/passwd && ldconfig
cd /checkout && ${*@Q} </dev/null 2>&1 | cat
echo "status \${PIPESTATUS[0]}"
echo o >/proc/sysrq-trigger && sleep 60
END
  chmod +x "$root/init"
  (cd "$root" && find . | cpio --quiet --create --format=newc) >"$folder/initrd"
  qemu-system-aarch64 -machine virt -cpu cortex-a72 -smp 2 -m 6G -nic none -nographic -no-reboot \
    -kernel "$folder/kernel" -initrd "$folder/initrd" -append "loglevel=0 panic=-1" </dev/null |
    tee "$folder/console"
  grep -q '^status 0' "$folder/console"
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
    in_debian_13 /opt/venv/bin/python -m pytest -n 4 -m "$offline" -p no:cacheprovider -r fEs "${arguments[@]}"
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
    in_aarch64 python3 -m pytest -n 2 -m "$offline" -p no:cacheprovider -r fEs "${arguments[@]}"
    ;;
  *)
    sed -n '2,/^set /s/^# \?//p' "$0" >&2
    exit 2
    ;;
esac
