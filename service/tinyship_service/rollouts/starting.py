"""Starting a rollout. It reads no device but to ask whether one exists, so fleet size does not matter."""

from itertools import pairwise
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator
from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.orm import Session

from tinyship_gate.profile import Profile
from tinyship_service.audit.events import Event
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, Invalid
from tinyship_service.fleet.inventory import has_labels
from tinyship_service.fleet.shapes import Labels, Versions
from tinyship_service.fleet.tables import DeviceRow, Presence, SlotRow
from tinyship_service.releases import catalog
from tinyship_service.rollouts import guards, lifecycle, progress, windows
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.plan import Plan, Release
from tinyship_service.rollouts.tables import CoverageRow, RolloutRow, State
from tinyship_service.shapes import Ask, Line, Seconds


def _window(text: str) -> str:
    windows.parse(text)
    return text.strip()


Percent = Annotated[float, Field(gt=0, le=100)]
TimeZone = Annotated[Line, AfterValidator(windows.zone_name)]
GuardText = Annotated[Line, AfterValidator(lambda text: guards.parse(text).text)]


class NewRollout(Ask):
    releases: Versions = Field(description="The version of one model, or of each in a `together` group.")
    stages: list[Percent] = Field([5, 25, 100], min_length=1, max_length=20)
    soak: Seconds = 3600
    where: Labels = Field({})
    guards: list[GuardText] = Field([], max_length=20)
    default_guards: bool = True
    approvals: list[Percent] = Field([], max_length=20, description="The stages that begin only on approval.")
    windows: list[Annotated[Line, AfterValidator(_window)]] = Field([], max_length=20)
    time_zone: TimeZone = "UTC"
    max_downloads: int | None = Field(None, ge=1, le=10**6)
    roll_back: bool = Field(True, description="Whether a halt also rolls back.")
    skip_uncovered: bool = Field(False, description="Leave out profiles that the version does not cover.")

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.stages[-1] != 100 or any(a >= b for a, b in pairwise(self.stages)):
            raise ValueError("stages must rise and end at 100, as in 5,25,100")
        if not set(self.approvals) <= set(self.stages[1:]):
            raise ValueError("an approval must name one of the stages, and not the first")
        return self


class Started(progress.Rollout):
    notes: list[str] = Field(description="What to know before walking away.")


class Scope(NamedTuple):
    covered: list[str]  # profiles
    uncovered: list[str]  # that matching devices have
    no_way_back: str | None
    notes: list[str]


def start(tx: Transaction, new: NewRollout) -> Started:
    tx.lock(lifecycle.LOCK)
    covered, uncovered, no_way_back, notes = scope(tx, plans.load(tx), new)
    if uncovered and not new.skip_uncovered:
        raise Conflict(uncovered_message(uncovered))
    terms = new.model_dump(exclude={"releases", "where", "skip_uncovered"})
    row = RolloutRow(
        **terms,
        versions=new.releases,
        labels=new.where,
        no_way_back=no_way_back,
        created_by=tx.actor,
        created_at=tx.now,
        state=State.RUNNING,
        holds=False,
        stage=0,
        approved=False,
        changed_at=tx.now,
        counts={},
        due_at=0,
    )
    tx.add(row)
    tx.flush()
    tx.add_all(CoverageRow(rollout=row.id, profile=profile, proven=False) for profile in covered)
    lifecycle.log(
        tx, Event.ROLLOUT_STARTED, row, profiles=covered, where=new.where, no_way_back=no_way_back, **terms
    )
    tx.announce()
    return Started(**dict(progress.Rollout.model_validate(row)), notes=notes)


def uncovered_message(profiles: list[str]) -> str:
    return (
        f"Matching devices have the profile {', '.join(profiles)}, for which this version is not signed. "
        "Publish it for them too, narrow --where, or leave them out with --skip-uncovered."
    )


def scope(session: Session, plan: Plan, new: NewRollout) -> Scope:
    covered = sorted(set.intersection(*(_offered(session, *named) for named in new.releases.items())))
    if not covered:
        raise Conflict("No profile has all of these releases. Publish them for the same profile.")
    matching = (DeviceRow.presence != Presence.RETIRED, *has_labels(new.where, DeviceRow.id))
    in_use = [name for name in plan.profiles if _any(session, DeviceRow.profile == name, *matching)]
    uncovered = [
        name for name in in_use if name not in covered and any(map(plan.profiles[name].slot, new.releases))
    ]
    reached = [name for name in covered if name in in_use]
    stuck = {}
    for name in reached or covered:
        require_group(plan.profiles[name], new.releases)
        group = [plan.by_name[*named, name] for named in new.releases.items()]
        if why := _no_way_back(session, plan, group, new.where):
            stuck[name] = why
    no_way_back = None
    notes = [f"Devices of profile {name} cannot be rolled back: {why}." for name, why in stuck.items()]
    if len(stuck) == len(reached or covered):
        no_way_back = min(stuck.values())
        notes = [f"If this rollout halts, it cannot roll back: {no_way_back}."]
    if not reached:
        notes.append("No device matches yet. Those that enrol or are labelled later will follow it.")
    return Scope(covered, uncovered, no_way_back, notes)


def require_group(profile: Profile, versions: dict[str, str]) -> None:
    group = profile.group(next(iter(versions)))
    if missing := sorted(set(group) - versions.keys()):
        raise Invalid(
            f"Profile {profile.name} keeps {' and '.join(group)} together. "
            f"Name a version of {', '.join(missing)} too."
        )
    if versions.keys() != set(group):
        raise Invalid(
            f"Profile {profile.name} does not keep {' and '.join(versions)} together. Name one at a time."
        )


def _offered(session: Session, model: str, version: str) -> set[str]:
    rows = catalog.find(session, model, version)
    if offered := {row.profile for row in rows if row.offered}:
        return offered
    why = "no longer fits its profile" if rows[0].unfit else f"is {rows[0].status}"
    raise Conflict(
        f"{rows[0].label} {why}, so it cannot be rolled out. See `tinyship release show {rows[0].label}`."
    )


def _no_way_back(session: Session, plan: Plan, group: list[Release], where: dict[str, str]) -> str | None:
    def in_use(release: Release) -> bool:
        """By the devices that the new rollout is for."""
        rolled_out = any(
            each.state is not State.ROLLED_BACK and each.labels.items() <= where.items()
            for each in plan.naming.get(release.id, ())
        )
        # Asked first without the labels, or a release that nobody runs costs a walk through a whole site.
        runs, theirs = SlotRow.running == release.id, has_labels(where, SlotRow.device)
        return not release.revoked and (rolled_out or (_any(session, runs) and _any(session, runs, *theirs)))

    # A member of the group that stays at its version needs no way back.
    for release in [each for each in group if not in_use(each)] or [max(group)]:
        earlier = sorted(plan.rivals(release), key=lambda each: (each.floor, each.id), reverse=True)
        if (best := next(filter(in_use, earlier), None)) is None:
            return f"{release.label} is the first release to reach these devices"
        if best.floor < release.floor:
            return f"{release.label} raises the floor above every earlier release"
    return None


def _any(session: Session, *conditions: ColumnElement[bool]) -> bool:
    return bool(session.scalar(select(exists().where(*conditions))))
