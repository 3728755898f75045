"""JUnit XML: a case for the verdict, and one for each finding, named by its stable id."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from envdoctor.report.record import FailOn, Finding, Report, fails
from envdoctor.report.render import labels

# Each total that a suite states, with the path of the elements that it counts.
_TOTALS = {
    "tests": "testcase",
    "failures": "*/failure",
    "errors": "*/error",
    "skipped": "*/skipped",
}


def render(report: Report, fail_on: FailOn = "error") -> str:
    report = labels.cleaned(report)
    name = f"envdoctor.{report.command}"
    seconds = f"{report.seconds or 0:.3f}"
    root = Element("testsuites", name="envdoctor")
    suite = SubElement(root, "testsuite", name=name)
    suite.append(_verdict_case(report, name, seconds))
    for finding in report.findings:
        if finding.severity != "note":
            suite.append(_finding_case(finding, name, fail_on))
    totals = {total: str(len(suite.findall(path))) for total, path in _TOTALS.items()}
    for element in (root, suite):
        element.attrib.update(totals, time=seconds)
    ElementTree.indent(root)
    xml = ElementTree.tostring(root, encoding="unicode", xml_declaration=True)
    return labels.inert(xml) + "\n"


def _verdict_case(report: Report, classname: str, seconds: str) -> Element:
    case = Element("testcase", classname=classname, name="completed", time=seconds)
    if report.verdict == "inconclusive" and not labels.is_only_a_listing(report):
        SubElement(case, "error", message=labels.verdict_line(report))
    SubElement(case, "system-out").text = labels.verdict_line(report)
    return case


def _finding_case(finding: Finding, classname: str, fail_on: FailOn) -> Element:
    case = Element("testcase", classname=classname, name=finding.id, time="0")
    if finding.ignored:
        SubElement(case, "skipped", message=finding.ignored)
    elif fails(finding, fail_on):
        failure = SubElement(case, "failure", message=finding.title, type=finding.mechanism)
        failure.text = describe(finding)
    else:
        SubElement(case, "system-out").text = f"{finding.title}\n\n{describe(finding)}"
    return case


def describe(finding: Finding) -> str:
    """Return a finding as plain paragraphs, for a CI system's own display."""
    parts = [f"{finding.cause} ({labels.standing(finding)})"]
    if finding.exception:
        parts.append(finding.exception)
    if sites := labels.sites_line(finding):
        parts.append(f"Your lines: {sites}")
    if finding.remedies:
        best = finding.remedies[0]
        heading = f"Fix ({labels.remedy_label(best)}): {best.summary}."
        lines = (heading, *best.shell, *best.python, best.patch or "")
        parts.append("\n".join(lines).rstrip())
    if finding.reproducer:
        parts.append(f"Reproduce it:\n{finding.reproducer}")
    return "\n\n".join(parts)
