"""A test's own indexes: one on loopback that gives dates, and a conda channel on disk."""

import contextlib
import datetime
import hashlib
import http.server
import io
import json
import platform
import sys
import tarfile
import threading
from pathlib import Path

from tests.support import GLOBALLY, LOCALLY

SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"


def provider(symbol):
    return {"code": f"int {symbol}(void) {{ return 1; }}", "python": GLOBALLY}


def user_of(name, symbol):
    code = f"int {symbol}(void); int use(void) {{ return {symbol}(); }}"
    return {"code": code, "python": f"import {name}\n{LOCALLY}", "requires": [name]}


def install(site, name, version, code="", **options):
    """Put a release into the environment, and on the index."""
    site.compiled(name, code, version=version, **options)
    (site.packages / f"{name}-{version}.dist-info/INSTALLER").write_text("pip\n")
    site.wheel(name, version)
    with open(site.packages / f"{name}-{version}.dist-info/RECORD", "a") as record:
        record.writelines(f"{name}-{version}.dist-info/{f},,\n" for f in ("METADATA", "INSTALLER"))


def mismatch(site, put=install):
    """`frames` 1.0 was built against `arrays` 1, and `arrays` 2.0 has dropped the symbol."""
    for version in ("1.0", "1.1"):
        site.publish("arrays", version, **provider("old_api"))
    put(site, "arrays", "2.0", **provider("new_api"))
    put(site, "frames", "1.0", **user_of("arrays", "old_api"))
    site.write("main.py", "import frames\n")


def only_publish(site, name, version, **options):
    site.publish(name, version, **options)


def releases(site):
    return sorted(info.stem for info in site.packages.glob("*.dist-info"))


@contextlib.contextmanager
def serving(folder, days=None):
    """Yield the address of an index of the folder's wheels. `days` has each release's date."""

    def entry(wheel):
        name, version = wheel.name.split("-")[:2]
        day = (days or {}).get(f"{name} {version}", "2030-01-01")
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        return {
            "filename": wheel.name,
            "url": f"/{wheel.name}",
            "hashes": {"sha256": digest},
            "upload-time": f"{day}T12:00:00Z",
        }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.strip("/").rpartition("/")[2]
            files = list(map(entry, sorted(folder.glob(f"{name}-*.whl"))))
            if (folder / name).is_file():
                self.reply("application/zip", (folder / name).read_bytes())
            elif not files:
                self.send_error(404)
            elif "json" in self.headers.get("Accept", ""):
                page = {"meta": {"api-version": "1.0"}, "name": name, "files": files}
                self.reply("application/vnd.pypi.simple.v1+json", json.dumps(page).encode())
            else:
                links = (f'<a href="{file["url"]}">{file["filename"]}</a>' for file in files)
                self.reply("text/html", "".join(links).encode())

        do_HEAD = do_GET

        def reply(self, kind, data):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/simple"
        finally:
            server.shutdown()


class Channel:
    """Its `python` is a virtual environment's, so nothing has to be downloaded."""

    SUBDIR = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[platform.machine()]

    def __init__(self, folder):
        self.folder, self.url, self._records = folder, folder.as_uri(), {}
        for subdir in (self.SUBDIR, "noarch"):
            (folder / subdir).mkdir(parents=True)
        (folder / "noarch/repodata.json").write_text('{"packages": {}}')
        real = Path(sys.executable).resolve()
        files = {"bin/python": real.read_bytes(), "pyvenv.cfg": f"home = {real.parent}\n".encode()}
        self.add("python", platform.python_version(), "2020-01-01", files)

    def add(self, name, version, day, files, depends=()):
        moment = datetime.datetime.fromisoformat(f"{day}T12:00Z").timestamp()
        record = {"name": name, "version": version, "build": "0", "build_number": 0}
        record |= {"depends": list(depends), "subdir": self.SUBDIR, "timestamp": int(moment * 1000)}
        paths = [
            {"_path": path, "path_type": "hardlink", "size_in_bytes": len(data)}
            | {"sha256": hashlib.sha256(data).hexdigest()}
            for path, data in files.items()
        ]
        info = {
            "info/index.json": json.dumps(record).encode(),
            "info/files": "\n".join(files).encode(),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}).encode(),
        }
        archive = self.folder / self.SUBDIR / f"{name}-{version}-0.tar.bz2"
        with tarfile.open(archive, "w:bz2", compresslevel=1) as tar:
            for path, data in (info | files).items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(data), 0o755
                tar.addfile(member, io.BytesIO(data))
        data = archive.read_bytes()
        record |= {"size": len(data), "md5": hashlib.md5(data).hexdigest()}
        self._records[archive.name] = record | {"sha256": hashlib.sha256(data).hexdigest()}
        repodata = {"info": {"subdir": self.SUBDIR}, "packages": self._records}
        (archive.parent / "repodata.json").write_text(json.dumps(repodata))
