"""A shared object, as a report describes it."""

from msgspec.structs import replace

from envdoctor.elf import records
from envdoctor.evidence.files import Files
from envdoctor.model.trial import Lookup
from envdoctor.report.record import Library


def describe_library(path: str, files: Files, load: Lookup | None = None) -> Library:
    record = Library(path=path, distribution=None)
    if not files.installed:
        record = replace(record, distribution=files.package_of(path))
    elif owner := files.installed.owner(path):
        record = replace(record, distribution=owner.name, version=owner.version)
    if load:
        record = replace(record, loaded_by=load.requester, found_by=load.rule)
    return with_header(record, files.library(path))


def with_header(record: Library, elf: records.Library | None) -> Library:
    if not elf:
        return record
    return replace(
        record,
        soname=elf.soname,
        build_id=elf.build_id,
        compiler=elf.compilers[-1].rstrip() if elf.compilers else None,
        versions_needed=elf.versions_needed,
        versions_provided=elf.versions_provided,
    )
