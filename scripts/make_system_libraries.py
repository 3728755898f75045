#!/usr/bin/env python3
"""Write envdoctor/knowledge/system_libraries.tsv: which package provides which shared library.

python scripts/make_system_libraries.py DEBIAN_MIRROR_URL [--conda-cache FOLDER ...]

Run it on Debian. It has apt-get fetch and verify the Contents indexes in a temporary folder, so
it installs nothing and leaves the machine's own package lists alone.

The conda column comes from the info/paths.json of the conda-forge packages that are unpacked in
the given package caches (`micromamba info` shows where they are). To cover another library,
install its package in any environment and run this again. A row that no cached package covers
keeps the conda name that it has in the table; delete the table first to start afresh.
"""

import argparse
import fnmatch
import json
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "envdoctor/knowledge/system_libraries.tsv"

# Where several releases have a file name, the first one here names the package.
RELEASES = {"bookworm": "Debian 12", "bullseye": "Debian 11"}

# A stem is the part of a file name between "lib" and ".so". Shell wildcards are allowed.
STEMS = {
    "compilers and runtimes": """
        atomic c++ c++abi ffi gcc_s gfortran gomp iomp5 jemalloc ltdl omp quadmath stdc++ tbb
        tbbmalloc tcmalloc tcmalloc_minimal unwind python3.*[0-9]
    """,
    "system": """
        acl aio attr bsd cap crypt dbus-1 dw edit elf fuse fuse3 hwloc keyutils magic ncurses
        ncursesw nsl numa panelw pci readline seccomp selinux sensors systemd tinfo tirpc udev
        uring uuid
    """,
    "compression": "archive brotlidec brotlienc bz2 deflate lz4 lzma lzo2 snappy sz z zstd",
    "security": """
        crypto gcrypt gmp gnutls gpg-error gpgme gssapi_krb5 k5crypto krb5 com_err nspr4 nss3
        nssutil3 pam plc4 plds4 sasl2 secp256k1 secret-1 smime3 sodium ssl ssl3 xmlsec1
    """,
    "network": """
        cares cups curl curl-gnutls ev event-2.1 idn idn2 lber lber-2.? ldap ldap-2.? ldap_r-2.?
        nghttp2 nl-3 nl-route-3 pcap rdkafka ssh ssh2 uv virt zmq
    """,
    "databases": "fbclient lmdb mariadb memcached odbc odbcinst pq sqlite3 sybdb",
    "text": """
        enchant-2 expat exslt hunspell-1.7 icudata icui18n icuuc mecab pcre pcre2-8 pcre2-16 xml2
        xslt yaml-0
    """,
    "OpenGL, Vulkan and OpenCL": """
        EGL GL GLESv2 GLEW GLU GLX GLdispatch OSMesa OpenCL OpenGL drm drm_amdgpu epoxy gbm glapi
        glfw glut va va-drm va-x11 vdpau vulkan
    """,
    "X11 and Wayland": """
        ICE SM X11 X11-xcb Xau Xcomposite Xcursor Xdamage Xdmcp Xext Xfixes Xft Xi Xinerama Xmu Xpm
        Xrandr Xrender Xss Xt Xtst Xv Xxf86vm wayland-client wayland-cursor wayland-egl
        wayland-server xcb xcb-cursor xcb-dri2 xcb-dri3 xcb-glx xcb-icccm xcb-image xcb-keysyms
        xcb-present xcb-randr xcb-render xcb-render-util xcb-shape xcb-shm xcb-sync xcb-util
        xcb-xfixes xcb-xinerama xcb-xinput xcb-xkb xkbcommon xkbcommon-x11 xkbfile xshmfence
    """,
    "GLib and GTK": """
        atk-1.0 atk-bridge-2.0 atspi gdk-3 gdk-x11-2.0 gdk_pixbuf-2.0 gio-2.0 girepository-1.0
        glib-2.0 gmodule-2.0 gobject-2.0 gthread-2.0 gtk-3 gtk-4 gtk-x11-2.0 notify
        webkit2gtk-4.[01]
    """,
    "Qt": """
        Qt[56]Core Qt[56]DBus Qt[56]Gui Qt[56]Multimedia Qt[56]Network Qt[56]OpenGL
        Qt[56]PrintSupport Qt[56]Qml Qt[56]Quick Qt[56]Svg Qt[56]Test Qt[56]Widgets Qt[56]XcbQpa
        Qt5X11Extras
    """,
    "other toolkits": """
        SDL-1.2 SDL2 SDL2-2.0 SDL2_image SDL2_image-2.0 SDL2_mixer SDL2_mixer-2.0 SDL2_ttf
        SDL2_ttf-2.0 tcl8.6 tk8.6
    """,
    "fonts and drawing": """
        cairo cairo-gobject cgraph fontconfig freetype fribidi gs gvc harfbuzz harfbuzz-subset
        pango-1.0 pangocairo-1.0 pangoft2-1.0 pixman-1 poppler poppler-cpp poppler-glib raqm rsvg-2
    """,
    "images": """
        MagickCore-6.Q16 MagickWand-6.Q16 avif dmtx exempi exiv2 freeimage gif heif jpeg lcms2 lept
        openjp2 openslide png png16 raw tesseract tiff turbojpeg vips webp webpdemux webpmux zbar
    """,
    "sound": """
        FLAC asound chromaprint espeak espeak-ng fluidsynth jack mp3lame mpg123 ogg openal opus
        pipewire-0.3 portaudio portmidi pulse pulse-mainloop-glib pulse-simple samplerate sndfile
        sox speechd vorbis vorbisenc vorbisfile
    """,
    "video": """
        avcodec avdevice avfilter avformat avutil gstapp-1.0 gstaudio-1.0 gstbase-1.0 gstgl-1.0
        gstpbutils-1.0 gstreamer-1.0 gstvideo-1.0 mediainfo mpv postproc swresample swscale v4l2
        vlc vpx x264 x265
    """,
    "devices": """
        bluetooth ftdi1 gphoto2 hidapi-hidraw hidapi-libusb mtdev pcsclite rtlsdr usb-0.1 usb-1.0
    """,
    "numerics": """
        amd arpack blas cholmod fftw3 fftw3f glpk gsl gslcblas ipopt lapack lapacke metis mpc mpfr
        openblas umfpack
    """,
    "clusters": "fabric ibverbs mlx5 mpi mpi_cxx mpich pmix rdmacm ucp ucs",
    "geography and data files": """
        cfitsio eccodes gdal geos_c hdf5_serial hdf5_serial_hl hdf5_openmpi netcdf proj
        spatialindex spatialindex_c spatialite udunits2
    """,
}

LIBRARY_FOLDERS = {
    "lib",
    "usr/lib",
    "lib/x86_64-linux-gnu",
    "usr/lib/x86_64-linux-gnu",
    # Installing a package links what it has in these into a default folder (update-alternatives).
    "usr/lib/x86_64-linux-gnu/blas",
    "usr/lib/x86_64-linux-gnu/lapack",
    "usr/lib/x86_64-linux-gnu/openmpi/lib",
}
OPENBLAS_FOLDER = "usr/lib/x86_64-linux-gnu/openblas-pthread"

# These win over the other packages that hold the same file. Otherwise the shortest name wins.
PREFERRED_PACKAGES = {
    "libc++-14-dev",
    "libc++1-14",
    "libc++abi-14-dev",
    "libc++abi1-14",
    "libcurl4-openssl-dev",
    "libjack-jackd2-0",
    "libjack-jackd2-dev",
    "libomp-14-dev",
    "libomp5-14",
    "libsqlite",
    "libsystemd0",
}

# SONAMEs that look like the full version of a shorter name.
LONG_SONAMES = re.compile(r"lib(bz2|python3\.[0-9]+)\.so\.1\.0")

LIBRARY_NAME = re.compile(r"lib(?P<stem>.+)\.so(?P<version>(\.[0-9]+){0,2})")
WANTED_STEM = re.compile(
    "|".join(fnmatch.translate(stem) for group in STEMS.values() for stem in group.split())
)

APT_CONFIGURATION = """
Dir::Etc::SourceList "{folder}/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Lists "{folder}/lists";
Dir::Cache "{folder}/cache";
Acquire::Languages "none";
Acquire::IndexTargets::deb::Contents-deb {{
    MetaKey "$(COMPONENT)/Contents-$(ARCHITECTURE)";
    ShortDescription "Contents";
    Description "$(RELEASE) Contents";
    KeepCompressed "true";
}};
"""
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=300).stdout


def fetch_contents(mirror, release):
    """The lines of the release's Contents index for amd64."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # apt downloads as an unprivileged user.
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "cache").mkdir()
        (folder / "apt.conf").write_text(APT_CONFIGURATION.format(folder=folder))
        (folder / "sources.list").write_text(
            f"deb [arch=amd64 arch-=all signed-by={KEYRING}] {mirror} {release} main\n"
        )
        run("apt-get", "-c", folder / "apt.conf", "--error-on=any", "update")
        (index,) = (folder / "lists").glob("*_Contents-amd64*")
        return run("/usr/lib/apt/apt-helper", "cat-file", index).decode().splitlines()


def stem_of(library):
    return LIBRARY_NAME.fullmatch(library)["stem"]


def is_wanted(library):
    return bool(LIBRARY_NAME.fullmatch(library) and WANTED_STEM.fullmatch(stem_of(library)))


def is_on_loader_path(folder, library):
    if folder == OPENBLAS_FOLDER:
        return library.startswith("libopenblas.")
    return folder in LIBRARY_FOLDERS


def is_full_version(library, libraries):
    """Whether this is a name like libtbb.so.12.8, which is only asked for as libtbb.so.12."""
    if LONG_SONAMES.fullmatch(library):
        return False
    shorter = library.rpartition(".")[0]
    return ".so." in shorter and shorter in libraries


def plainest(packages):
    return min(packages, key=lambda name: (name not in PREFERRED_PACKAGES, len(name), name))


def debian_packages(contents):
    """The package for each wanted library in one Contents index."""
    holders = defaultdict(set)
    for line in contents:
        path, packages = line.rsplit(maxsplit=1)
        folder, _, library = path.rpartition("/")
        if is_on_loader_path(folder, library) and is_wanted(library):
            holders[library].update(entry.rpartition("/")[2] for entry in packages.split(","))
    return {
        library: plainest(packages)
        for library, packages in holders.items()
        if not is_full_version(library, holders)
    }


def conda_libraries(caches):
    """Each (library, package) among the conda-forge packages unpacked in the caches."""
    for cache in caches:
        for record_file in cache.rglob("info/repodata_record.json"):
            record = json.loads(record_file.read_text())
            if "/conda-forge/linux-64/" not in record["url"]:
                continue
            for entry in json.loads(record_file.with_name("paths.json").read_text())["paths"]:
                folder, _, library = entry["_path"].rpartition("/")
                if folder == "lib" and is_wanted(library):
                    yield library, record["name"]


def conda_packages(libraries, caches):
    """For each library, a package with that very file, or else with one of the same stem."""
    by_name = defaultdict(set)
    by_stem = defaultdict(set)
    for library, package in conda_libraries(caches):
        by_name[library].add(package)
        by_stem[stem_of(library)].add(package)
    found = {}
    for library in libraries:
        holders = by_name[library] or by_stem[stem_of(library)]
        if holders:
            found[library] = plainest(holders)
    return found


def recorded_conda_packages():
    if not TABLE.exists():
        return {}
    lines = TABLE.read_text(encoding="utf-8").splitlines()
    _header, *rows = (line.split("\t") for line in lines if not line.startswith("#"))
    return {library: conda for library, _apt, conda in rows if conda}


def write_table(apt, conda):
    releases = ", ".join(f"{title} ({release})" for release, title in RELEASES.items())
    lines = [
        "# Which package provides a shared library, by the file name that the loader is asked for.",
        "# Built by scripts/make_system_libraries.py: change that script, not this file.",
        f"# apt: from the amd64 Contents indexes of {releases}; the first wins.",
        "# conda: from the file lists of some conda-forge packages; empty means not verified.",
        "# A conda package holds a library of the same stem, but perhaps with another SONAME.",
        "library\tapt\tconda",
    ]
    lines += [f"{library}\t{apt[library]}\t{conda.get(library, '')}" for library in sorted(apt)]
    TABLE.parent.mkdir(exist_ok=True)
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


def report(apt, conda):
    print(f"{len(apt)} rows, {len(apt.keys() & conda.keys())} with a conda name")
    found = {stem_of(library) for library in apt}
    for group in STEMS.values():
        for stem in group.split():
            if not fnmatch.filter(found, stem):
                print(f"No release has lib{stem}.so")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mirror", help="URL of a Debian mirror, as in apt's sources")
    parser.add_argument("--conda-cache", type=Path, nargs="+", default=[], metavar="FOLDER")
    arguments = parser.parse_args()

    apt = {}
    for release in RELEASES:
        apt = debian_packages(fetch_contents(arguments.mirror, release)) | apt
    conda = recorded_conda_packages() | conda_packages(apt, arguments.conda_cache)
    write_table(apt, conda)
    report(apt, conda)


if __name__ == "__main__":
    main()
