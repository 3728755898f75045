#!/usr/bin/env python3
"""Write envdoctor/knowledge/system_libraries.tsv: which package provides which shared library.

python scripts/make_system_libraries.py DEBIAN_MIRROR_URL [--conda-cache FOLDER ...]
    [--without-contents RELEASE]

Run it on Debian. It has apt-get fetch and verify each release's indexes in a temporary folder, so
it installs nothing and leaves the machine's own package lists alone.

If a mirror's Contents index of a release does not verify, name the release in --without-contents.
A package whose name apt still accepts there is then taken to hold the files that it held in the
release before. For any other, the successors are downloaded and their files are listed.

The conda column comes from the info/paths.json of the conda-forge packages that are unpacked in
the given package caches (`micromamba info` shows where they are). To cover another library,
install its package in any environment and run this again. A row that no cached package covers
keeps the conda name that it has in the table; delete the table first to start afresh.
"""

import argparse
import contextlib
import csv
import fnmatch
import json
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

TABLE = Path(__file__).resolve().parent.parent / "envdoctor/knowledge/system_libraries.tsv"

# The newest comes first.
RELEASES = {"trixie": "Debian 13", "bookworm": "Debian 12", "bullseye": "Debian 11"}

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
        MagickCore-[67].Q16 MagickWand-[67].Q16 avif dmtx exempi exiv2 freeimage gif heif jpeg lcms2
        lept openjp2 openslide png png16 raw tesseract tiff turbojpeg vips webp webpdemux webpmux
        zbar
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
    "clusters": """
        fabric ibverbs mlx5 mpi mpi_cxx mpi_mpifh mpich mpichcxx mpichfort pmix rdmacm ucp ucs
    """,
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
    "libc++-19-dev",
    "libc++1-14",
    "libc++1-19",
    "libc++abi-14-dev",
    "libc++abi-19-dev",
    "libc++abi1-14",
    "libc++abi1-19",
    "libcurl4-openssl-dev",
    "libjack-jackd2-0",
    "libjack-jackd2-dev",
    "libomp-14-dev",
    "libomp-19-dev",
    "libomp5-14",
    "libomp5-19",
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
Dir::State::Status "{folder}/status";
Dir::Cache "{folder}/cache";
Acquire::Languages "none";
Acquire::IndexTargets::deb::Contents-deb {{
    MetaKey "$(COMPONENT)/Contents-$(ARCHITECTURE)";
    ShortDescription "Contents";
    Description "$(RELEASE) Contents";
    KeepCompressed "true";
    DefaultEnabled "{has_contents}";
}};
"""
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class Release(NamedTuple):
    holders: dict[str, str]  # the package of each wanted library
    installs: dict[str, str]  # the package that `apt-get install` takes for each name

    def accepts(self, name, library):
        """Return whether installing this name brings the package that holds the library."""
        return self.installs.get(name) == self.holders[library]


def run(*command, cwd=None):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=300, cwd=cwd).stdout


@contextlib.contextmanager
def indexes_of(mirror, codename, has_contents):
    """Yield a folder in which apt has the release's verified indexes for amd64."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # apt downloads as an unprivileged user.
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "cache").mkdir()
        (folder / "status").touch()
        settings = APT_CONFIGURATION.format(folder=folder, has_contents=has_contents)
        (folder / "apt.conf").write_text(settings)
        (folder / "sources.list").write_text(
            f"deb [arch=amd64 arch-=all signed-by={KEYRING}] {mirror} {codename} main\n"
        )
        run("apt-get", "-c", folder / "apt.conf", "--error-on=any", "update")
        yield folder


def fetch_release(mirror, codename):
    with indexes_of(mirror, codename, has_contents=True) as folder:
        contents = read_index(folder, "Contents-amd64").splitlines()
        return Release(debian_packages(contents), installable_names(read_index(folder, "Packages")))


def follow_release(mirror, codename, before):
    """Return a release from its Packages index, and from the release before it."""
    with indexes_of(mirror, codename, has_contents=False) as folder:
        installs = installable_names(read_index(folder, "Packages"))
        kept, gone = {}, set()
        for library, package in before.holders.items():
            if package in installs and not is_replaced(package, installs[package]):
                kept[library] = installs[package]
            else:
                gone.update(map(without_version, (package, installs.get(package, package))))
        new = set(installs.values()) - set(kept.values())
        successors = sorted(package for package in new if without_version(package) in gone)
        return Release(debian_packages(files_in(folder, successors)) | kept, installs)


def is_replaced(package, provider):
    """Return whether the provider of an old name is more than that package with t64 in its name."""
    return provider.replace("t64", "") != package


def without_version(package):
    """Return what a package's name shares with its successor's: libicu for libicu72."""
    return re.sub(r"t64|(?<=[0-9])(v5|[a-z])$|[-.0-9]", "", package)


def files_in(folder, packages):
    """Download the packages, and yield their files as lines of a Contents index."""
    downloads = folder / "downloads"
    downloads.mkdir()
    downloads.chmod(0o777)
    run("apt-get", "-c", folder / "apt.conf", "download", *packages, cwd=downloads)
    for archive in downloads.iterdir():
        package = archive.name.partition("_")[0]
        for line in run("dpkg-deb", "--contents", archive).decode().splitlines():
            yield f"{Path(line.split()[5])} {package}"


def read_index(folder, kind):
    (index,) = (folder / "lists").glob(f"*_{kind}*")
    return run("/usr/lib/apt/apt-helper", "cat-file", index).decode()


def installable_names(packages):
    """Return the package that apt installs for each name in one Packages index.

    A renamed package provides its old name, which apt accepts unless another provides it too.
    """
    real, providers = {}, defaultdict(set)
    for paragraph in packages.strip().split("\n\n"):
        fields = dict(re.findall(r"^(Package|Provides): (.*)", paragraph, re.MULTILINE))
        package = fields["Package"]
        real[package] = package
        for entry in filter(None, fields.get("Provides", "").split(",")):
            providers[entry.split()[0]].add(package)
    return {name: min(found) for name, found in providers.items() if len(found) == 1} | real


def most_accepted_name(library, releases):
    """Return the name that works on the newest release with the library, and on most others."""
    having = [release for release in releases if library in release.holders]
    names = [release.holders[library] for release in having]
    return max(
        names,
        key=lambda name: (
            having[0].accepts(name, library),
            sum(release.accepts(name, library) for release in having),
        ),
    )


def stem_of(library):
    return LIBRARY_NAME.fullmatch(library)["stem"]


def is_wanted(library):
    return bool(LIBRARY_NAME.fullmatch(library) and WANTED_STEM.fullmatch(stem_of(library)))


def is_on_loader_path(folder, library):
    if folder == OPENBLAS_FOLDER:
        return library.startswith("libopenblas.")
    return folder in LIBRARY_FOLDERS


def is_full_version(library, libraries):
    """Return whether this is a name like libtbb.so.12.8, which is asked for as libtbb.so.12."""
    if LONG_SONAMES.fullmatch(library):
        return False
    shorter = library.rpartition(".")[0]
    return ".so." in shorter and shorter in libraries


def plainest(packages):
    return min(packages, key=lambda name: (name not in PREFERRED_PACKAGES, len(name), name))


def debian_packages(contents):
    """Return the package for each wanted library in one Contents index."""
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
    """Yield each (library, package) among the conda-forge packages unpacked in the caches."""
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
    """Return for each library a package with that very file, or else with one of the same stem."""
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
    rows = csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t")
    return {row["library"]: row["conda"] for row in rows if row["conda"]}


def write_table(releases, apt, conda, followed):
    titles = ", ".join(f"{title} ({codename})" for codename, title in RELEASES.items())
    lines = [
        "# Which package provides a shared library, by the file name that the loader is asked for.",
        "# Built by scripts/make_system_libraries.py: change that script, not this file.",
        f"# The releases are {titles}: main, for amd64.",
        "# apt: a name that apt accepts on the newest release with the file, and on most others.",
        "# conda: from the file lists of some conda-forge packages; empty means not verified.",
        "# A conda package holds a library of the same stem, but perhaps with another SONAME.",
        "# Each release's column: the package that holds the file there; - if none is known.",
    ]
    if followed:
        lines += [
            f"# They are from the Contents indexes, except {followed}'s. There, a package that",
            "# keeps its name, t64 aside, is taken to keep its files. Others were unpacked.",
        ]
    lines.append("\t".join(["library", "apt", "conda", *RELEASES]))
    for library in sorted(apt):
        holders = [release.holders.get(library, "-") for release in releases]
        lines.append("\t".join([library, apt[library], conda.get(library, ""), *holders]))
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
    parser.add_argument("--without-contents", choices=list(RELEASES)[:-1], metavar="RELEASE")
    arguments = parser.parse_args()

    releases = []
    for codename in reversed(RELEASES):
        if codename == arguments.without_contents:
            releases.insert(0, follow_release(arguments.mirror, codename, releases[0]))
        else:
            releases.insert(0, fetch_release(arguments.mirror, codename))
    libraries = {library for release in releases for library in release.holders}
    apt = {library: most_accepted_name(library, releases) for library in libraries}
    conda = recorded_conda_packages() | conda_packages(apt, arguments.conda_cache)
    write_table(releases, apt, conda, arguments.without_contents)
    report(apt, conda)


if __name__ == "__main__":
    main()
