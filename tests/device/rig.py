"""A real updater on a simulated chip. Its interpreter only notes the bytes that it was built on."""

from tinyship_device import enrolment
from tinyship_device.flash.chip import ChipFlash
from tinyship_device.flash.simulated import SimulatedChip
from tinyship_device.hooks import Hooks
from tinyship_device.runtime import Host
from tinyship_device.storage import Storage
from tinyship_device.updater import Updater
from tinyship_protocol.documents import Runtime

BAD = b"BAD!"  # a model that starts so does not load


class Interpreter:
    inputs = outputs = ()

    def __init__(self, data):
        if data.startswith(BAD):
            raise ValueError("this model does not load")

    def destroy(self):
        pass


class Rig:
    def __init__(self, server, chip=None, profile=None, **hooks):
        self.server, self.chip, self.hooks = server, chip or SimulatedChip(), Hooks(**hooks)
        self.loaded = []
        self.boot(profile)

    def boot(self, profile=None):
        self.chip.restore_power()
        self.storage, self.host = Storage(ChipFlash(self.chip)), Host(self._build)
        self.storage.declare(profile)
        self.updater = Updater(self.storage, self.server, self.host, self.hooks)
        self.updater.boot()
        return self

    def enroll(self, device="device-1", token=None, **options):
        enrolment.enroll(self.storage, self.server, token or self.server.token, device, [*Runtime], **options)
        return self

    def sync(self):
        return self.updater.sync()

    def take(self, *group):
        self.server.roll_out(*group)
        return self.sync()

    @property
    def versions(self):
        names = (slot.model for slot in self.storage.record.slots)
        return {name: version for name in names if (version := self.host.model(name).version)}

    def corrupt(self, which="active", model="wakeword"):
        bank = getattr(self.storage.record.slot(model), which).bank
        self.chip.corrupt(self.storage.bank(model, bank).model.start + 1)

    def lose(self, area):
        for region in self.storage.flash.journal(area):
            region.erase(0, region.size)

    def _build(self, bank, arena):
        self.loaded.append(data := bank.read())
        return Interpreter(data)
