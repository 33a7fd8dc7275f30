"""The page Releases, and one Release's stages with a grid of its clusters."""

from itertools import groupby
from operator import attrgetter

from legation.api import conditions
from legation.api.base import Json
from legation.api.binding import ReleaseBinding
from legation.api.release import Release
from legation.api.target import Target
from legation.client import releases
from legation.console.forms import Form
from legation.console.page import Done, Page, named, same
from legation.console.tables import Columns, by_key, labels_and_reasons, reason_of, table
from legation.console.view import View
from legation.errors import Failure

_CELLS = 500
_RELEASES: Columns = {
    "Name": by_key,
    "Health": reason_of(conditions.HEALTHY),
    "Revision": attrgetter("status.revision"),
    "Rollout": lambda release: release.status.rollout and release.status.rollout.phase,
    "Healthy": lambda release: release.status.targets and release.status.targets.healthy,
    "Failed": lambda release: release.status.targets and release.status.targets.failed,
    "Offline": lambda release: release.status.targets and release.status.targets.offline,
}
_CLUSTERS: Columns = {
    "Name": lambda row: f"{row.namespace}/{row.name}",
    "Stage": attrgetter("stage"),
    "Revision": attrgetter("revision"),
    "Chart": attrgetter("chart_version"),
    "Health": lambda row: row.health or "Not delivered",
    "Why": attrgetter("message"),
}


async def _show(view: View, form: Form) -> Json:
    rows, unknown = view.all(Release), view.why_unknown(Release)
    return {
        "releases": table("releases", rows, form, _RELEASES, state="Health", also=labels_and_reasons, unknown=unknown)
    }


async def _show_release(view: View, form: Form) -> Json:
    release = await named(view, Release, form)
    rows = releases.rows(release, view.all(Target), view.all(ReleaseBinding))
    grid = {stage: sorted(group, key=_worst_first) for stage, group in groupby(rows, lambda row: row.stage)}
    shown: Json = {"release": release, "grid": grid, "cells": _CELLS, "unapproved": releases.unapproved(release)}
    worst_first, unknown = sorted(rows, key=_worst_first), view.why_unknown(Target, release.key[0])
    shown["clusters"] = table("clusters", worst_first, form, _CLUSTERS, state="Health", unknown=unknown)
    if release.status.rollout:
        shown["earlier"] = releases.earlier(release)
        try:
            shown["diff"] = releases.diff(release, shown["earlier"], release.status.rollout.revision)
        except Failure as error:
            shown["diff"] = [str(error)]
    return shown


def _worst_first(row: releases.TargetRow) -> tuple[bool, bool]:
    return row.health != "Failed", row.message is None


async def _act(view: View, form: Form) -> Done:
    release, (verb, _, argument) = await same(view, Release, form), form.get("do", "").partition(" ")
    if verb in ("suspend", "resume"):
        await releases.set_suspended(view.client, release, suspended=verb == "suspend")
        return Done("It is suspended." if verb == "suspend" else "It is resumed.")
    if form.get("revision") != str(number := releases.wanted(release)):
        raise Failure("another revision has come since you opened the page; this is the new one")
    if verb == "approve":
        await releases.approve(view.client, release, argument, number)
        return Done(f"You approved revision {number} for stage {argument}.")
    if verb == "rollback" and (earlier := releases.earlier(release)):
        return Done(releases.outcome(await releases.roll_back(view.client, release, earlier)), tone="warn")
    raise Failure(f"{verb!r} cannot be done to this Release")


PAGES = {"releases": Page(_show), "release": Page(_show_release, _act)}
