"""Verdicts as JUnit XML, which CI systems show: a suite for each table, a case for each check."""

from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lakehouse.engine.audit.problems import HoldReasons
from lakehouse.quoting import printable
from lakehouse.storage.records import CheckResult


def as_junit(results: Sequence[CheckResult], held: HoldReasons, *, strict: bool) -> bytes:
    """Return check results and held partitions as XML. With `strict`, a warning fails too."""
    cases: dict[str, dict[str, list[CheckResult]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        cases[result.table][f"{result.verdict.contract}: {result.verdict.check}"].append(result)
    root = Element("testsuites", name="lakehouse")
    for table in {**cases, **held}:
        suite = SubElement(root, "testsuite", name=table)
        for name, own in cases[table].items():
            case = SubElement(suite, "testcase", classname=table, name=name)
            failed = [result for result in own if result.verdict.failed]
            lines = [f"{result.subject}: {result.verdict.message}" for result in failed]
            if any(strict or result.verdict.blocking for result in failed):
                _note(case, "failure", lines)
            elif failed:
                _note(case, "system-out", [f"warning: {line}" for line in lines])
            elif not any(result.verdict.passed for result in own):
                _note(case, "skipped", [f"not measured: {own[-1].verdict.message}"])
        if table in held:
            case = SubElement(suite, "testcase", classname=table, name="no partition is held")
            _note(case, "failure", [f"{key} is held: {why}" for key, why in held[table].items()])
    return _document(root)


def failure_as_junit(message: str) -> bytes:
    """Return XML with one failure, for a check that could not be made."""
    root = Element("testsuites", name="lakehouse")
    suite = SubElement(root, "testsuite", name="lakehouse")
    case = SubElement(suite, "testcase", classname="lakehouse", name="the checks can be made")
    _note(case, "failure", [message])
    return _document(root)


def _document(root: Element) -> bytes:
    totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (*root, root):
        for total, tag in totals.items():
            element.set(total, str(len(element.findall(f".//{tag}"))))

    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _note(case: Element, tag: str, lines: list[str]) -> None:
    lines = list(map(printable, lines))  # XML cannot hold control characters
    attributes = {} if tag == "system-out" else {"message": lines[0]}
    if tag == "failure":
        attributes["type"] = "check"
    SubElement(case, tag, attributes).text = "\n".join(lines)
