"""Run the agent on the Linux kernel's `mtdram`, and on a file system that is really full, in QEMU on x86-64.

    python -m tests.faults.mtd KERNEL_ROOT

KERNEL_ROOT holds boot/vmlinuz-* and lib/modules with uncompressed modules, as Debian 12's linux-image package
does after `dpkg-deb -x`. It also needs qemu-system-x86 and busybox-static. The guest has no network card.
It sees /usr, this Python and this checkout, all read-only, and runs `guest` below.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VIRTIO = ["virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci"]
MODULES = [*VIRTIO, "netfs", "fscache", "9pnet", "9pnet_virtio", "9p", "mtd"]
PASSED = "mtdram: every check passed"
DEVICE = "/dev/mtd0"


def guest():
    import numpy as np
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    from tests.device.board import Board
    from tests.device.http_server import serving
    from tests.device.mock_server import MockServer
    from tinyship_device import Agent, DeviceError
    from tinyship_device.flash.mtd import MtdChip
    from tinyship_protocol.messages import Bank, Phase

    def command(*arguments):
        line = [sys.executable, "-m", "tinyship_device", *arguments, "--dir", "/tmp/device", "--json"]
        return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)

    def passed(what, condition):
        assert condition, what
        print("ok:", what, flush=True)

    models = ROOT / "cli" / "tinyship" / "demo" / "models"
    server = MockServer()
    old, new = (server.publish((models / f"gesture-v{n}.tflite").read_bytes(), n, arena=2**16) for n in "12")
    with serving(server.answer) as url:
        command("enroll", "--url", url, "--token", server.token, "--id", "board", "--mtd", DEVICE)
        server.roll_out(old)
        passed("first install", command("sync")["models"]["wakeword"]["bank"] == "A")
        with Agent("/tmp/device", background=False) as agent:
            model = agent.model("wakeword")
            server.roll_out(new)
            agent.sync()
            passed("update", command("status")["models"]["wakeword"]["bank"] == "B")
            features = np.random.default_rng(0).integers(-128, 128, model.inputs[0].shape, np.int8)
            bare = Interpreter.from_bytes(new.data)
            bare.set_input(features, 0)
            bare.invoke()
            passed("outputs equal TFLM's", np.array_equal(model.infer(features), bare.get_output(0)))
            server.roll_out(server.publish(b"not a model" * 20_000, "3"))
            passed("revert", agent.sync().orders["wakeword"].phase is Phase.REVERTED and model.version == "2")
            server.roll_out(old)
            agent.sync()
            passed("update after a revert", model.version == "1")
            try:
                MtdChip(Path(DEVICE), writable=True)
            except DeviceError as error:
                passed("one owner", "another agent" in str(error))
            else:
                passed("one owner", False)
        server.order = None
        with agent._folder.storage(agent._folder.settings()) as storage:
            chip = storage.flash.chip
            print(f"{DEVICE}: {chip.size} bytes, sectors of {chip.erase_size}, words of {chip.word}")
            chip.erase(storage.bank("wakeword", Bank.A).model.start)
        with Agent("/tmp/device", background=False) as agent:
            passed("fall back from an erased bank", agent.model("wakeword").version == "2")
    passed("no bank is a file", [path.name for path in Path("/tmp/device").iterdir()] == ["settings.json"])

    with serving(server.answer) as url:
        server.credentials.clear()
        board = Board(server, url, Path("/small/device"))
        board.enroll().take(old)
        with suppress(OSError), Path("/small/filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        server.roll_out(new)
        done = board.run("sync")
        passed(
            "a full disk keeps the model", "No space left" in done.stderr and board.model["version"] == "1"
        )
        Path("/small/filler").unlink()
        passed("the update follows once there is room", board.take(new).model["version"] == "2")
    print(PASSED)


def host(kernel_root):
    shares = sorted({"/usr", sys.base_prefix, sys.prefix, str(ROOT)})
    init = [
        "#!/busybox sh",
        "/busybox mkdir -p /dev /proc /tmp /small; /busybox mount -t tmpfs -o size=256k small /small",
        "/busybox mount -t devtmpfs dev /dev; /busybox mount -t proc proc /proc; /busybox ip link set lo up",
        *(f"/busybox insmod /{name}.ko" for name in MODULES),
        "/busybox insmod /mtdram.ko total_size=4096 erase_size=64",
        *(
            f"/busybox mkdir -p {path}; /busybox mount -t 9p -o ro,cache=loose,msize=512000 s{n} {path}"
            for n, path in enumerate(shares)
        ),
        "/busybox ln -s usr/lib usr/lib64 /",
        f"cd {ROOT}; {sys.executable} -m tests.faults.mtd --guest",
        "/busybox poweroff -f",
    ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in [*MODULES, "mtdram"]:
            shutil.copy(next(kernel_root.glob(f"lib/modules/**/{name}.ko")), folder)
        shutil.copy(shutil.which("busybox"), folder)
        (folder / "init").write_text("\n".join(init))
        (folder / "init").chmod(0o755)
        names = "\n".join(path.name for path in folder.iterdir()).encode()
        subprocess.run(
            ["busybox", "cpio", "-oH", "newc", "-F", "initrd"], input=names, cwd=folder, check=True
        )
        qemu = [
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-cpu",
            "max",
            "-m",
            "1G",
            "-nic",
            "none",
            "-nographic",
        ]
        qemu += [
            "-no-reboot",
            "-kernel",
            max(kernel_root.glob("boot/vmlinuz-*")),
            "-initrd",
            folder / "initrd",
        ]
        qemu += ["-append", "console=ttyS0 quiet panic=-1"]
        for n, path in enumerate(shares):
            qemu += ["-virtfs", f"local,path={path},mount_tag=s{n},security_model=none,readonly=on"]
        done = subprocess.run(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=1800)
    console = done.stdout.decode(errors="replace")
    print(console.rpartition("\x1b[2J")[2])  # past the firmware's clearing of the screen
    sys.exit(PASSED not in console)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    guest() if sys.argv[1] == "--guest" else host(Path(sys.argv[1]))
