"""The report: the notebooks run on a log, a page for each, and a front page. docs/formats.md lists its files."""

from ctrlab.lab.report.run import make_report

__all__ = ["make_report"]
