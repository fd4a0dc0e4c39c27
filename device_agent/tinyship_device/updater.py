"""One device, with no thread of its own: boot, then check in and carry out orders until nothing changes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tinyship_device import boot
from tinyship_device.director import Answer, Director
from tinyship_device.errors import SETBACKS, FlashError, detail
from tinyship_device.hooks import Hooks, log
from tinyship_device.records import BankRecord, BootRecord, Slot
from tinyship_device.runner import Runner
from tinyship_device.runtime import Host
from tinyship_device.staging import Stager
from tinyship_device.storage import Storage
from tinyship_device.transport import Transport
from tinyship_protocol.documents import Action, Order
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import MAX_MODELS, BankReport, BankState, ModelReport, OrderReport, Phase

MAX_ROUNDS = 4 * MAX_MODELS
# No later try could mend these. Anything else may be the network's doing.
REFUSALS = (Failure.WRONG_MODEL, Failure.WRONG_PROFILE, Failure.UNDER_FLOOR, Failure.TOO_LARGE)


@dataclass(frozen=True, slots=True)
class Synced:
    next_poll: int  # seconds
    orders: dict[str, OrderReport]  # by model: how far the orders of this sync came


class Updater:
    def __init__(self, storage: Storage, transport: Transport | None, host: Host, hooks: Hooks) -> None:
        self._storage, self._transport, self._host, self._hooks = storage, transport, host, hooks
        self._runner = Runner(storage, host, hooks)
        # Refusals, deferrals and failed fetches. They stay off flash, which each poll would wear.
        self._notes: dict[str, OrderReport] = {}

    def boot(self) -> None:
        try:
            self._runner.settle()
        except FlashError as error:
            log.warning("running what is confirmed, but no update can be recorded: %s", error)
        self._runner.take_stock()

    def sync(self) -> Synced:
        director = Director(self._storage, self._transport)
        if not self._runner.settled:
            self.boot()
        self._runner.take_stock()
        orders: dict[str, OrderReport] = {}
        answer = director.check_in(self.reports())
        for _ in range(MAX_ROUNDS):
            if not (order := answer.directive.order):
                break
            before = self._storage.record, dict(self._notes)
            try:
                self._carry_out(director, answer, order)
            except SETBACKS as error:
                refused = error.code in REFUSALS
                self._note(order, Phase.REFUSED if refused else Phase.DOWNLOADING, error.code, detail(error))
                if not refused:
                    with suppress(*SETBACKS):  # so that the server knows why
                        director.check_in(self.reports())
                    raise
            if (self._storage.record, self._notes) == before:
                break
            if order.action is not Action.DISCARD:
                orders |= {i.model: report for i in order.items if (report := self._order(i.model))}
            self._runner.take_stock()
            answer = director.check_in(self.reports())
        return Synced(answer.directive.next_poll, orders)

    def reports(self) -> list[ModelReport]:
        record = self._storage.record
        names = dict.fromkeys([*(slot.model for slot in record.slots), *self._notes])
        return [self._report(record.slot(name)) for name in names][:MAX_MODELS]

    def _report(self, slot: Slot) -> ModelReport:
        running = self._runner.running.get(slot.model)
        return ModelReport(
            model=slot.model,
            floor_epoch=slot.floor_epoch,
            floor_security_version=slot.floor_security_version,
            active=_bank_report(running),
            spare=_bank_report(slot.spare),
            order=self._order(slot.model),
            fault=self._runner.faults.get(slot.model, slot.fault),
            metrics=self._host.metrics(slot.model) if running else (),
        )

    def _order(self, model: str) -> OrderReport | None:
        return self._notes.get(model) or self._storage.record.slot(model).order

    def _carry_out(self, director: Director, answer: Answer, order: Order) -> None:
        storage = self._storage
        if not self._runner.recorded:
            raise FlashError("the flash takes no writes, so no order can be carried out")
        if order.action is Action.DISCARD:
            return self._discard(order)
        reached = {
            slot.order.phase if slot.order and slot.order.id == order.id else None
            for slot in (storage.record.slot(item.model) for item in order.items)
        }
        if Phase.REVERTED in reached:
            return None
        items = [item for item in order.items if not self._runner.runs(item.model, item.release_id)]
        if not items:
            return storage.commit(self._advance(order, Phase.CONFIRMED))

        releases = {item.model: director.release(item) for item in items}
        for verified in releases.values():
            storage.admit(verified.release)
        staged = reached == {Phase.STAGED}
        activate = staged and order.action is Action.ACTIVATE
        if activate and not self._hooks.allow({name: v.release for name, v in releases.items()}):
            return self._note(order, Phase.DEFERRED)

        if not staged:
            storage.adopt(director.link.profile())
        for verified in releases.values():
            storage.reserve(verified.release)
        for item in items:
            downloading = OrderReport(id=order.id, phase=Phase.DOWNLOADING)
            Stager(storage, releases[item.model], downloading).download(director.link, item.transfer)
        if activate and answer.fresh:
            faults = {model: self._runner.faults.get(model, Failure.NONE) for model in releases}
            return self._runner.try_out(boot.begin_trial(self._advance(order, Phase.TRIAL), faults))
        return storage.commit(self._advance(order, Phase.STAGED))

    def _discard(self, order: Order) -> None:
        storage = self._storage
        doomed = [
            (slot, slot.spare)
            for item in order.items
            if (slot := storage.record.slot(item.model)).spare
            and slot.spare.release_id == item.release_id
            and slot.spare.state is not BankState.DISCARDED
        ]
        storage.commit(storage.record.updated(boot.discard(*each) for each in doomed))
        for slot, spare in doomed:
            storage.erase_release(slot.model, spare.bank)  # or a boot with no records would find it again

    def _advance(self, order: Order, phase: Phase) -> BootRecord:
        record, report = self._storage.record, OrderReport(id=order.id, phase=phase)
        self._forget([item.model for item in order.items])
        return record.updated(replace(record.slot(item.model), order=report) for item in order.items)

    def _note(self, order: Order, phase: Phase, failure: int = 0, why: str = "") -> None:
        if order.action is not Action.DISCARD:
            report = OrderReport(id=order.id, phase=phase, failure=failure, detail=why)
            self._notes |= {item.model: report for item in order.items}
            self._forget(list(self._notes)[:-MAX_MODELS])

    def _forget(self, models: Sequence[str]) -> None:
        for model in models:
            self._notes.pop(model, None)


def _bank_report(bank: BankRecord | None) -> BankReport | None:
    return BankReport(bank=bank.bank, state=bank.state, release_id=bank.release_id) if bank else None
