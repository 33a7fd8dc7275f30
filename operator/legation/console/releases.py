"""The page Releases, and one Release's stages with a grid of its clusters."""

from itertools import groupby

from legation.api.base import Json
from legation.api.binding import ReleaseBinding
from legation.api.release import Release
from legation.api.target import Target
from legation.client import releases
from legation.console.page import Done, Form, Page, by_key, named, paged
from legation.console.view import View
from legation.errors import Failure

_CELLS = 500


async def _show(view: View, form: Form) -> Json:
    return {"releases": paged("releases", view.all(Release), form, by_key)}


async def _show_release(view: View, form: Form) -> Json:
    release = await named(view, Release, form)
    rows = releases.rows(release, view.all(Target), view.all(ReleaseBinding))
    grid = {stage: sorted(group, key=_worst_first) for stage, group in groupby(rows, lambda row: row.stage)}
    shown: Json = {"release": release, "grid": grid, "cells": _CELLS, "unapproved": releases.unapproved(release)}
    shown["clusters"] = paged("clusters", sorted(rows, key=_worst_first), form)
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
    release, (verb, _, argument) = await named(view, Release, form), form.get("do", "").partition(" ")
    if verb in ("suspend", "resume"):
        await releases.set_suspended(view.client, release, suspended=verb == "suspend")
        return Done("It is suspended." if verb == "suspend" else "It is resumed.")
    if form.get("revision") != str(number := releases.wanted(release)):
        raise Failure("another revision has come since you opened the page; this is the new one")
    if verb == "approve":
        await releases.approve(view.client, release, argument, number)
        return Done(f"You approved revision {number} for stage {argument}.")
    if verb == "rollback" and (earlier := releases.earlier(release)):
        return Done(releases.outcome(await releases.roll_back(view.client, release, earlier)))
    raise Failure(f"{verb!r} cannot be done to this Release")


PAGES = {"releases": Page(_show), "release": Page(_show_release, _act)}
