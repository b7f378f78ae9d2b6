"""No harness at all: what the engine alone takes for the job."""

import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker
import job

client = docker.from_env()


def passes(number):
    container = client.containers.run(
        job.IMAGE, ["sleep", "infinity"], detach=True, network_mode="none"
    )
    try:
        data, archive = job.prompt(number).encode(), io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            member = tarfile.TarInfo("in.txt")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        container.put_archive("/tmp", archive.getvalue())
        for command in job.COMMANDS:
            container.exec_run(["sh", "-c", command])
        chunks, _ = container.get_archive("/tmp/out.txt")
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as tar:
            return job.NEEDLE.encode() in tar.extractfile("out.txt").read()
    finally:
        container.remove(force=True)


Path("out").mkdir()
with ThreadPoolExecutor(job.CONCURRENCY) as pool:
    print(sum(pool.map(passes, range(job.COUNT))))
