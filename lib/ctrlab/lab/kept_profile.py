"""A store's profile, computed once for a report and all its notebooks."""

import dataclasses
import json
from pathlib import Path

import pandas as pd

import ctrlab
from ctrlab.analysis.profiling import Profile, profile
from ctrlab.lab.dropping import with_companions
from ctrlab.logs.description import Description
from ctrlab.store import Store
from ctrlab.util.files import digest, replacing, write_json


def kept_profile(store: Store, scratch: Path, by: str | int | None = None) -> Profile:
    """Its tables are kept as Parquet. The file with its other fields is written last."""
    folder = scratch / f"profile-{digest(store.fingerprint, store.manifest['recipe'], ctrlab.__version__, by)}"
    facts_file = folder / "facts.json"
    if not facts_file.exists():
        _write(profile(store, by), facts_file)
    facts = json.loads(facts_file.read_text())
    names = [field.name for field in dataclasses.fields(Profile) if field.name not in facts]
    return Profile(**facts, **{name: pd.read_parquet(folder / f"{name}.parquet") for name in names})


def _write(found: Profile, facts_file: Path) -> None:
    facts_file.parent.mkdir(parents=True, exist_ok=True)
    facts = {}
    for name, value in vars(found).items():
        if isinstance(value, pd.DataFrame):
            with replacing(facts_file.with_name(f"{name}.parquet")) as draft:
                value.to_parquet(draft)
        else:
            facts[name] = value
    write_json(facts_file, facts)


def columns_with(kind: str, found: Profile, description: Description) -> list[str]:
    """Those with this kind of alert, and any that cannot stay without them."""
    alerts = found.alerts[found.alerts["kind"] == kind]
    return with_companions(alerts["column"].dropna(), description)
