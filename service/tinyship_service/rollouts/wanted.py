"""The releases that devices are being moved to, for which patches are worth building."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_service.fleet.tables import SlotRow, UpdateState
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.tables import State


def releases(session: Session) -> set[int]:
    plan = plans.load(session)
    current = [
        rollout
        for rollout in plan.rollouts.values()
        if rollout.state in (State.RUNNING, State.COMPLETE) and not plan.successor(rollout)
    ]
    ordered = session.scalars(select(SlotRow.ordered).filter_by(update_state=UpdateState.UPDATING).distinct())
    return {
        *(release.id for rollout in current for release in plan.releases_of(rollout, rollout.profiles)),
        *filter(None, ordered),
    }
