"""What holds for every report that is handed to someone else."""

import html
import re
import sys
from urllib.parse import unquote

from conftest import ROOT


def assert_fit_to_pass_on(report, *secrets):
    """No file holds a secret or a path of the installation. Every link leads to a file, and nothing is fetched."""
    files = [
        *report.glob("*.*"),
        *(file for part in ("notebooks", "results", "figures") for file in report.glob(f"{part}/**/*.*")),
    ]
    for file in files:
        content = file.read_bytes()
        assert [secret for secret in (*secrets, sys.prefix, f"{ROOT}/") if secret.encode() in content] == [], file
    for page in report.glob("*.html"):
        text = page.read_text()
        assert "<script" not in text
        loaded = re.findall(r'src="(?!data:)([^"]+)"', text)
        linked = re.findall(r'href="(?!https://)([^#"]+)', text)
        assert [link for link in loaded + linked if not (report / unquote(html.unescape(link))).is_file()] == [], page
