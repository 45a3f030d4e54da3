"""Which findings go where on the front page: the log, the decisions, this machine's studies, and the rest."""

from dataclasses import dataclass
from typing import Any

from ctrlab.lab.page import OWN_FAILURE, OWN_FIGURE, OWN_FINDING, OWN_LIMITS
from ctrlab.lab.report.folder import Report, Result
from ctrlab.lab.report.plan import COVERAGE_NOTEBOOK, PRICING_NOTEBOOK, PROFILE_NOTEBOOK

_NOT_ABOUT_THE_LOG = ("06_hash_maps", "07_feature_tables", "08_vertical_federated")
_ONLY_SYNTHETIC = "on synthetic data"


def synthetic_tag(figures: list[dict[str, str]], log: dict[str, Any] | None) -> str:
    """Whether these figures are of made-up data, by their footnotes. Those of the log begin with its file's name."""
    name = f"{log['files'][0]} " if log else ""
    if not any("synthetic " in figure["data"].removeprefix(name) for figure in figures):
        return ""
    if log and any(figure["data"].startswith(name) for figure in figures):
        return f"partly {_ONLY_SYNTHETIC}"
    return _ONLY_SYNTHETIC


@dataclass(frozen=True)
class FrontPage:
    report: Report

    @property
    def _decided(self) -> dict[str, Result]:
        return {name: result for name, result in self.report["measurements"].items() if not result["error"]}

    @property
    def smoke_runs(self) -> list[str]:
        return [name for name, result in self.report["measurements"].items() if result.get("preset") == "smoke"]

    @property
    def profile(self) -> Result | None:
        return self._decided.get(PROFILE_NOTEBOOK)

    @property
    def alerts(self) -> list[dict[str, Any]]:
        """Those of notebook 00, which may have cut the log into other periods, or else the report's own."""
        tables = self.profile.get("tables", {}) if self.profile else {}
        if "alerts" in tables:
            return tables["alerts"]
        return self.report["log"]["alerts"] if self.report["log"] else []

    @property
    def has_unmended_faults(self) -> bool:
        """Serious ones, which leaving out a column does not end."""
        ignored = self.report["plan"]["settings"].get("ignore", [])
        return any(alert["serious"] and alert.get("column") not in ignored for alert in self.alerts)

    @property
    def why_unpriced(self) -> str:
        """The reason alone. 09 then advises no saving, while the plan may follow 02."""
        decisions = self.pricing.get("tables", {}).get("decisions") if self.pricing else None
        return f"{decisions[0]['confidence']}." if decisions else ""

    @property
    def pricing(self) -> Result | None:
        return self._decided.get(PRICING_NOTEBOOK)

    @property
    def own_job(self) -> dict[str, Any] | None:
        """What the first notebook that timed the user's loader or step found."""
        for name, result in self._decided.items():
            values = result.get("values", {})
            if OWN_FINDING in values:
                figure = next(shown["name"] for shown in result["figures"] if shown["name"].endswith(OWN_FIGURE))
                return {"name": name, "figure": figure, "finding": values[OWN_FINDING], "limits": values[OWN_LIMITS]}
        return None

    @property
    def own_failures(self) -> dict[str, str]:
        """Each way in which the user's loader or step failed, with the first notebook that met it."""
        found: dict[str, str] = {}
        for name, result in self.report["measurements"].items():
            if failure := result.get("values", {}).get(OWN_FAILURE):
                found.setdefault(failure, name)
        return found

    @property
    def _studies(self) -> dict[str, Result]:
        return {
            name: result for name, result in self._decided.items() if name not in (PROFILE_NOTEBOOK, PRICING_NOTEBOOK)
        }

    def _is_brief(self, name: str, result: Result) -> bool:
        if result.get("own"):
            return False
        log = self.report["log"]
        return name in _NOT_ABOUT_THE_LOG or (bool(log) and synthetic_tag(result["figures"], log) == _ONLY_SYNTHETIC)

    @property
    def of_this_machine(self) -> dict[str, Result]:
        return {name: result for name, result in self._studies.items() if not self._is_brief(name, result)}

    @property
    def brief(self) -> dict[str, Result]:
        return {name: result for name, result in self._studies.items() if self._is_brief(name, result)}

    def is_overruled(self, name: str) -> bool:
        """Notebook 02 of an earlier release, or a user's copy of it, advises a `min_count` of its own."""
        advises = name == COVERAGE_NOTEBOOK and "--min-count" in self._decided[name]["decision"]
        return advises and self.report["plan"]["is_priced"]
