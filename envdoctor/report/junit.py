"""JUnit XML: a case for the verdict, and one for each finding, named by its stable id."""

from xml.etree import ElementTree

from envdoctor.report import words
from envdoctor.report.record import FailOn, Finding, Report, fails


def render(report: Report, fail_on: FailOn = "error") -> str:
    report = words.cleaned(report)
    name = f"envdoctor.{report.command}"
    root = ElementTree.Element("testsuites", name="envdoctor")
    suite = ElementTree.SubElement(root, "testsuite", name=name)
    seconds = f"{report.seconds or 0:.3f}"
    whole = ElementTree.SubElement(
        suite, "testcase", classname=name, name="completed", time=seconds
    )
    is_only_a_list = report.command == "compare" and report.command_runs is None
    if report.verdict == "inconclusive" and not is_only_a_list:
        ElementTree.SubElement(whole, "error", message=words.verdict_line(report))
    ElementTree.SubElement(whole, "system-out").text = words.verdict_line(report)
    for finding in report.findings:
        if finding.severity == "note":
            continue
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=finding.id, time="0")
        if finding.ignored:
            ElementTree.SubElement(case, "skipped", message=finding.ignored)
        elif fails(finding, fail_on):
            failure = ElementTree.SubElement(
                case, "failure", message=finding.title, type=finding.mechanism
            )
            failure.text = describe(finding)
        else:
            ElementTree.SubElement(
                case, "system-out"
            ).text = f"{finding.title}\n\n{describe(finding)}"
    counts = {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }
    for element in (root, suite):
        element.attrib |= {key: str(len(suite.findall(path))) for key, path in counts.items()}
        element.set("time", seconds)
    ElementTree.indent(root)
    xml = ElementTree.tostring(root, encoding="unicode", xml_declaration=True)
    return words.inert(xml) + "\n"


def describe(finding: Finding) -> str:
    """A finding as plain paragraphs, for a CI system's own display."""
    parts = [f"{finding.cause} ({words.standing(finding)})"]
    if sites := words.sites_line(finding):
        parts.append(f"Your lines: {sites}")
    for remedy in finding.remedies[:1]:
        heading = f"Fix ({words.remedy_label(remedy)}): {remedy.summary}."
        parts.append(
            "\n".join((heading, *remedy.shell, *remedy.python, remedy.patch or "")).rstrip()
        )
    if finding.reproducer:
        parts.append(f"Reproduce it:\n{finding.reproducer}")
    return "\n\n".join(parts)
