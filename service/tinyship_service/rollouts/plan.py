"""All that decides an order, but for the device itself. It changes only with the revision."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_gate.profile import Profile
from tinyship_protocol.documents import Encoding, Floor, Transfer
from tinyship_service.releases import profiles
from tinyship_service.releases.tables import ReleaseRow, Status, TransferRow
from tinyship_service.rollouts import windows
from tinyship_service.rollouts.cohorts import Cohorts
from tinyship_service.rollouts.tables import CoverageRow, RolloutRow, State
from tinyship_service.rollouts.windows import Window

Group = tuple[str, ...]  # models that move as one


class Release(NamedTuple):
    id: int
    document_id: bytes
    model: str
    version: str
    profile: str
    sha256: str
    size: int
    floor: Floor
    revoked: bool
    unfit: bool

    @property
    def label(self) -> str:
        return f"{self.model}@{self.version}"


@dataclass(frozen=True, slots=True)
class Rollout:
    id: int
    state: State
    versions: Mapping[str, str]
    labels: Mapping[str, str]
    profiles: frozenset[str]
    proven: frozenset[str]  # the profiles that have had their first success
    cohorts: Cohorts
    stage: int = 0
    holds: bool = False
    max_downloads: int | None = None
    windows: tuple[Window, ...] = ()
    time_zone: str = "UTC"

    @property
    def source(self) -> str:
        return f"rollout {self.id}"

    def may_activate(self, now: float) -> bool:
        return not self.windows or windows.is_open(self.windows, self.time_zone, now)

    def covers(self, other: "Rollout") -> bool:
        """Whether this one is for every device and model that the other is for."""
        return (
            self.versions.keys() == other.versions.keys()
            and self.labels.items() <= other.labels.items()
            and self.profiles >= other.profiles
        )


@dataclass(frozen=True)
class Plan:
    profiles: Mapping[str, Profile]
    releases: Mapping[int, Release]  # all that were ever signed
    rollouts: Mapping[int, Rollout]  # newest first
    patches: Mapping[str, Mapping[str, Transfer]] = field(default_factory=dict)  # by model, then base hash

    @cached_property
    def by_document(self) -> dict[bytes, Release]:
        return {release.document_id: release for release in self.releases.values()}

    @cached_property
    def by_name(self) -> dict[tuple[str, str, str], Release]:
        return {(r.model, r.version, r.profile): r for r in self.releases.values()}

    @cached_property
    def groups(self) -> dict[str, dict[Group, dict[int, Rollout]]]:
        """For each profile, the groups that have a release, each with its rollouts, newest first."""
        groups: dict[str, dict[Group, dict[int, Rollout]]] = {name: {} for name in self.profiles}
        for release in self.releases.values():
            groups[release.profile].setdefault(self.profiles[release.profile].group(release.model), {})
        for rollout in self.rollouts.values():
            for name in rollout.profiles:
                for group in {self.profiles[name].group(model) for model in rollout.versions}:
                    groups[name].setdefault(group, {})[rollout.id] = rollout
        return groups

    @cached_property
    def naming(self) -> dict[int, list[Rollout]]:
        """The rollouts of each release."""
        naming: dict[int, list[Rollout]] = defaultdict(list)
        for rollout in self.rollouts.values():
            for release in self.releases_of(rollout, rollout.profiles):
                naming[release.id].append(rollout)
        return dict(naming)

    @cached_property
    def running(self) -> list[int]:
        return [each.id for each in self.rollouts.values() if each.state is State.RUNNING]

    @cached_property
    def unproven(self) -> list[Rollout]:
        live = (each for each in self.rollouts.values() if each.state in (State.RUNNING, State.COMPLETE))
        return [each for each in live if each.proven != each.profiles]

    def releases_of(self, rollout: Rollout, profiles: Iterable[str]) -> list[Release]:
        return [self.by_name[*named, profile] for profile in profiles for named in rollout.versions.items()]

    def release(self, release_id: int | None) -> Release | None:
        return None if release_id is None else self.releases.get(release_id)

    def rivals(self, release: Release) -> list[Release]:
        """The other releases of its model and profile."""
        alike = (
            r for r in self.releases.values() if (r.model, r.profile) == (release.model, release.profile)
        )
        return [each for each in alike if each is not release]

    def successor(self, rollout: Rollout) -> Rollout | None:
        """A newer, complete rollout that leaves this one no device."""
        newer = (each for each in self.rollouts.values() if each.id > rollout.id)
        return next((each for each in newer if each.state is State.COMPLETE and each.covers(rollout)), None)

    def replaces(self, new: str, old: str) -> bool:
        """Also through profiles in between, since a device may skip a firmware."""
        reached, frontier = set(), {new}
        while frontier:
            reached |= frontier
            frontier = {n for each in frontier & self.profiles.keys() for n in self.profiles[each].replaces}
            frontier -= reached
        return old in reached

    def transfer(self, release: Release, base: Release | None, encodings: int) -> Transfer:
        """The fewest bytes that bring a release to a device that runs `base`."""
        patches = self.patches.get(release.sha256, {})
        ways = (patches.get(""), patches.get(base.sha256) if base else None)
        whole = Transfer(encoding=Encoding.RAW, size=release.size, sha256=bytes.fromhex(release.sha256))
        usable = (way for way in ways if way and encodings >> way.encoding & 1)
        return min((whole, *usable), key=lambda way: way.size)


def load(session: Session) -> Plan:
    # In this order, so that what commits meanwhile cannot leave a name with nothing behind it.
    rollouts = _rollouts(session)
    releases = _releases(session)
    return Plan(profiles.everything(session), releases, rollouts, _patches(session))


def _rollouts(session: Session) -> dict[int, Rollout]:
    rows = session.scalars(select(RolloutRow).order_by(RolloutRow.id.desc())).all()
    coverage: dict[int, dict[str, bool]] = defaultdict(dict)
    for each in session.scalars(select(CoverageRow)):
        coverage[each.rollout][each.profile] = each.proven
    return {
        row.id: Rollout(
            id=row.id,
            state=State(row.state),
            versions=row.versions,
            labels=row.labels,
            profiles=frozenset(coverage[row.id]),
            proven=frozenset(profile for profile, proven in coverage[row.id].items() if proven),
            cohorts=Cohorts.of(row.id, row.stages),
            stage=row.stage,
            holds=row.holds,
            max_downloads=row.max_downloads,
            windows=tuple(map(windows.parse, row.windows)),
            time_zone=row.time_zone,
        )
        for row in rows
    }


def _releases(session: Session) -> dict[int, Release]:
    return {
        row.id: Release(
            *(row.id, row.document_id, row.model, row.version, row.profile, row.sha256, row.size),
            floor=Floor(row.epoch, row.security_version),
            revoked=row.status == Status.REVOKED,
            unfit=row.unfit is not None,
        )
        for row in session.scalars(select(ReleaseRow).where(ReleaseRow.document_id.is_not(None)))
        if row.document_id
    }


def _patches(session: Session) -> dict[str, dict[str, Transfer]]:
    patches: dict[str, dict[str, Transfer]] = defaultdict(dict)
    for row in session.scalars(select(TransferRow)):
        if row.sha256 and row.size:
            patches[row.model_sha256][row.base_sha256] = Transfer(
                encoding=Encoding.PATCH if row.base_sha256 else Encoding.COMPRESSED,
                size=row.size,
                sha256=bytes.fromhex(row.sha256),
                base_sha256=bytes.fromhex(row.base_sha256) or None,
            )
    return dict(patches)
