import json
from pathlib import Path

import pytest

from envdoctor.report.record import from_json, json_schema, to_json
from tests.support import SCHEMA, checked

SAVED = Path(__file__).with_name("version-1.json")


def includes(whole, part):
    if isinstance(part, dict):
        return all(key in whole and includes(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(includes, whole, part))
    return whole == part


def with_sorted_choices(schema):
    """Releases of msgspec list the members of a union in different orders."""

    def sort(node):
        if "anyOf" in node:
            node["anyOf"].sort(key=json.dumps)
        return node

    return json.loads(json.dumps(schema, sort_keys=True), object_hook=sort)


def test_the_published_schema_is_the_record_s():
    assert with_sorted_choices(json_schema()) == with_sorted_choices(SCHEMA)


def test_a_saved_version_1_report_opens_whole():
    saved = checked(SAVED.read_text())

    assert includes(json.loads(to_json(from_json(saved))), saved)


@pytest.mark.parametrize("name", ["text", "markdown", "json", "junit"])
def test_explain_renders_it_in_any_format(site, name):
    done = site.envdoctor("explain", SAVED, "--format", name)

    assert done.returncode == 1 and "cxx-runtime-clash" in done.stdout
