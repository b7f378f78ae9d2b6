"""Containers and image builds for the Modal stand-in, made of Linux namespaces.

Each has its own files, processes and loopback-only network, and sees this machine's /usr read-only.
"""

import asyncio
import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import attrs

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
IS_ROOT = os.getuid() == 0
UNSHARE = ["unshare", *([] if IS_ROOT else ["-Ur"]), "-mpnf", "--kill-child"]
NSENTER = ["nsenter", *([] if IS_ROOT else ["-U", "--preserve-credentials"]), "-m", "-p", "-n"]
SYSTEM = ("usr", "bin", "sbin", "lib", "lib64", "etc/alternatives")
# Process 1 reaps orphans, and ends with the stand-in, which holds its standard input.
INIT = f"""
set -e
cd "$0"
for part in {" ".join(SYSTEM)}; do
    if [ -d /$part ] && [ ! -L /$part ]; then mount --bind -o ro /$part $part; fi
done
for device in null zero random urandom; do mount --bind /dev/$device dev/$device; done
mount -t proc proc proc
python3 -S -c 'import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'
exec chroot . sh -c 'echo ready; cat; exit'
"""


@attrs.define
class Image:
    root: Path
    env: dict = attrs.Factory(lambda: {"PATH": PATH, "HOME": "/root"})
    workdir: str = "/"
    entrypoint: list = attrs.Factory(list)

    def copy(self, root):
        subprocess.run(["cp", "-a", self.root, root], check=True)
        return attrs.evolve(self, root=root, env=dict(self.env))


def base_image(root):
    for folder in ("etc", "dev", "proc", "root", "tmp", "var/tmp", "home/agent"):
        (root / folder).mkdir(parents=True)
    for part in SYSTEM:
        if Path("/", part).is_symlink():
            (root / part).symlink_to(os.readlink(f"/{part}"))
        else:
            (root / part).mkdir()
    for device in ("null", "zero", "random", "urandom"):
        (root / "dev" / device).touch()
    for link, target in {"fd": "", "stdin": "0", "stdout": "1", "stderr": "2"}.items():
        (root / "dev" / link).symlink_to(f"/proc/self/fd/{target}")
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text(
        "root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n"
        "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n"
    )
    (root / "etc/group").write_text("root:x:0:\nagent:x:1000:\nnogroup:x:65534:\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    with contextlib.suppress(OSError):
        shutil.copy("/etc/ld.so.cache", root / "etc")
    if IS_ROOT:
        os.chown(root / "home/agent", 1000, 1000)
    return Image(root)


class Container:
    @classmethod
    async def start(cls, image):
        self, pipe = cls(), subprocess.PIPE
        self.image = image
        self._unshare = await asyncio.create_subprocess_exec(
            *UNSHARE, "sh", "-c", INIT, image.root, stdin=pipe, stdout=pipe, env={"PATH": PATH}
        )
        assert await self._unshare.stdout.readline() == b"ready\n"
        pid = self._unshare.pid
        self._init = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()
        return self

    def enter(self, argv, workdir="", env=None):
        """The command of this machine that runs `argv` inside."""
        variables = [f"{name}={value}" for name, value in (self.image.env | (env or {})).items()]
        inside = ["env", "-i", "-C", workdir or self.image.workdir, *variables, *argv]
        return [*NSENTER, "-t", self._init, "-r", "-w", *inside]

    async def stop(self):
        self._unshare.stdin.close()
        await self._unshare.wait()


async def build(image, lines, files):
    """Apply a Dockerfile's lines to `image`. Returns why that failed, if it did."""
    for line in lines:
        word, _, rest = line.strip().partition(" ")
        folder = image.root / image.workdir.lstrip("/")
        if word == "RUN":
            container = await Container.start(image)
            run = await asyncio.create_subprocess_exec(*container.enter(["sh", "-c", rest]))
            await run.wait()
            await container.stop()
            if run.returncode:
                return f"{line}: exit status {run.returncode}"
        elif word == "ENV":
            image.env.update([rest.split("=", 1)])
        elif word == "WORKDIR":
            image.workdir = rest
            (image.root / rest.lstrip("/")).mkdir(parents=True, exist_ok=True)
        elif word == "ENTRYPOINT":
            image.entrypoint = json.loads(rest)
        elif word == "COPY" and rest == ". .":
            for name, data in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)
        elif word not in ("", "#", "FROM", "CMD", "USER"):  # Modal ignores USER
            return f"the stand-in cannot build {line}"
    return None
