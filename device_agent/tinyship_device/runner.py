"""Steps 5 to 8 of an update, and every boot: keeps the interpreters in step with the boot record.

- An attempt is on flash before its model is loaded, so a model that kills the process runs out of them.
- A model serves only once its confirmation is on flash.
- Flash that takes no more writes stops updates, and never the confirmed model.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from tinyship_device import boot
from tinyship_device.errors import SETBACKS, FlashError, Unreadable, detail
from tinyship_device.hooks import Hooks, log
from tinyship_device.records import BankRecord, BootRecord
from tinyship_device.runtime import Host, Load, Swap
from tinyship_device.storage import Storage
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import BankState

# Their cause may pass, so each sync tries the model again.
PASSING_FAULTS = {Failure.LOAD_FAILED, Failure.BANK_IN_USE, Failure.FLASH_FAILED}


class Runner:
    def __init__(self, storage: Storage, host: Host, hooks: Hooks) -> None:
        self._storage, self._host, self._hooks = storage, host, hooks
        self.running: dict[str, BankRecord] = {}
        self.faults: dict[str, Failure] = {}  # why a model's active bank does not run
        self.recorded = False  # whether the flash says what the interpreters do

    @property
    def settled(self) -> bool:
        return self.recorded and not PASSING_FAULTS & {*self.faults.values()}

    def runs(self, model: str, release_id: bytes) -> bool:
        return model in self.running and self.running[model].release_id == release_id

    def settle(self) -> None:
        """Put each model on its confirmed bank, and bring every open trial to an end."""
        storage, check = self._storage, cache(self._storage.check)
        record = boot.repair(storage.recovered(), check)
        self.recorded = False
        self._serve(record, check)
        try:
            storage.settle()
            storage.commit(record)
            while boot.on_trial(record := storage.record):
                self.try_out(record)
        except SETBACKS:
            self._serve(boot.without_trials(record, check), check)
            self.recorded = False
            raise
        self.recorded = True

    def take_stock(self) -> None:
        """Notice programs that do not start, and put on flash which models do not load, for `status`."""
        for name in list(self.running):
            if why := self._host.trouble(name):
                del self.running[name]
                self._note([name], Failure.LOAD_FAILED, why)
        record = self._storage.record
        changed = [
            replace(slot, fault=Failure.LOAD_FAILED if failed else 0)
            for slot in record.slots
            if (failed := self.faults.get(slot.model) is Failure.LOAD_FAILED)
            != (slot.fault == Failure.LOAD_FAILED)
        ]
        if changed and self.recorded:
            with suppress(FlashError):  # the server is told all the same
                self._storage.commit(record.updated(changed))

    def try_out(self, record: BootRecord) -> None:
        """One attempt for the first group that `record` puts on trial. Its banks have just been hashed."""
        storage = self._storage
        storage.commit(record := boot.attempt(record, boot.on_trial(record)[0]))
        group = boot.on_trial(record)[0]
        names = [slot.model for slot, _ in group]
        hook = self._hooks.health_check
        health_check = partial(hook, {name: self._host.model(name) for name in names}) if hook else None
        self.recorded = False
        loads = {slot.model: self._load(slot.model, active) for slot, active in group}
        with self._host.swap(names) as swap:
            try:
                swap.trial(loads, health_check)
                storage.commit(boot.confirm(record, group, {n: loads[n].release.floor for n in names}))
            except SETBACKS as error:
                check = cache(storage.check)
                record = boot.repair(boot.revert(record, group, error.code, detail(error)), check)
                try:
                    storage.commit(record)
                    self.recorded = True
                finally:
                    self._seat(swap, names, record, check)
                return
            swap.commit()
        self.recorded = True
        for slot, active in group:
            self.running[slot.model] = replace(active, state=BankState.CONFIRMED)
            self.faults.pop(slot.model, None)
        self._hooks.announce({name: load.release for name, load in loads.items()})

    def _serve(self, record: BootRecord, check: boot.Check) -> None:
        names = [
            slot.model
            for slot in record.slots
            if (active := slot.active)
            and active.state is BankState.CONFIRMED
            and not self.runs(slot.model, active.release_id)
        ]
        with self._host.swap(names) as swap:
            self._seat(swap, names, record, check)

    def _seat(self, swap: Swap, names: Sequence[str], record: BootRecord, check: boot.Check) -> None:
        """Replace whatever these models run with their confirmed banks, where those are sound."""
        for name in names:
            self.running.pop(name, None)
            self.faults.pop(name, None)
        try:
            swap.unload()
        except SETBACKS as error:
            return self._note(names, error.code, str(error))
        for slot in map(record.slot, names):
            if not slot.active or slot.active.state is not BankState.CONFIRMED:
                continue
            if failure := check(slot, slot.active):
                self.faults[slot.model] = failure
                continue
            try:
                swap.load({slot.model: self._load(slot.model, slot.active)})
                self.running[slot.model] = slot.active
            except SETBACKS as error:
                self._note([slot.model], error.code, str(error))
        return None

    def _note(self, names: Iterable[str], failure: Failure, why: str) -> None:
        for name in names:
            self.faults[name] = failure
            log.warning("%s is not running: %s", name, why)

    def _load(self, model: str, bank: BankRecord) -> Load:
        release = self._storage.release(model, bank)
        if release is None:
            raise Unreadable(f"the stored release of {model} can no longer be read")
        hold = partial(self._storage.bank(model, bank.bank).hold, release.size)
        arena = self._storage.identity.limit(model).arena
        if bank.state is BankState.CONFIRMED:  # the profile may have shrunk since, to suit a later release
            arena = max(arena, release.arena)
        return Load(hold, release, arena)
