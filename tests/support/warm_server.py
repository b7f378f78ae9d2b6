"""A process that imports the core once, then forks a `niceeval` command for each request.

`support.warm` starts it, with the path of the `niceeval` script and a socket as its arguments.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import random
import runpy
import signal
import socket
import sys
import sysconfig
import threading

# The core imports these inside functions, so walking it does not load them.
LIBRARIES = (
    "asyncio",
    "difflib",
    "dotenv.parser",
    "genai_prices.data",
    "jsonschema",
    "pathspec",
    "psutil",
    "pydantic.main",
    "rapidfuzz.distance",
    "tarfile",
    "yaml",
)


@contextlib.contextmanager
def variables_read():
    """The names that are looked up in the environment meanwhile, whether set or not."""
    names, kind = set(), type(os.environ)
    look_up = kind.__getitem__
    kind.__getitem__ = lambda self, name: names.add(os.fsdecode(name)) or look_up(self, name)
    try:
        yield names
    finally:
        kind.__getitem__ = look_up


def import_everything():
    import niceeval_core

    modules = pkgutil.walk_packages(niceeval_core.__path__, "niceeval_core.", lambda name: None)
    for name in (*(module.name for module in modules), *LIBRARIES):
        # A command that needs a broken module imports it again, and fails as it would for a user.
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def serve(requests):
    """Returns only in a forked process, with the request that it is to carry out."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return fork_and_report(*descriptors)
        for each in descriptors:
            os.close(each)
    sys.exit()


def fork_and_report(connection, stdout, stderr):
    """Stay as the command's parent, to tell the client its id and then how it ended."""
    with socket.socket(fileno=connection) as client, client.makefile("rw") as lines:
        request = json.loads(lines.readline())
        if pid := os.fork():
            try:
                os.close(stdout)
                os.close(stderr)
                print(pid, file=lines, flush=True)
                _, status, usage = os.wait4(pid, 0)
                ending = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
                print(json.dumps(ending), file=lines, flush=True)
            finally:
                os._exit(0)
    for descriptor, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    return request


def end(code):
    """What the interpreter does at exit, short of freeing every module, which doubles the cost."""
    threading._shutdown()
    atexit._run_exitfuncs()
    gc.collect()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(ValueError):
            stream.flush()
    os._exit(code)


def main(script, descriptor):
    sys.argv, sys.path[0] = [script], os.path.dirname(script)
    sysconfig.get_config_vars()  # it reads HOME, for a folder that a virtual environment ignores
    with variables_read() as variables:
        import_everything()
    generators = [each for each in gc.get_objects() if type(each) is random.Random]
    gc.freeze()
    requests = socket.socket(fileno=int(descriptor))
    modules = [name for name in sys.modules if "." not in name]
    requests.sendall(json.dumps([sorted(variables), modules]).encode() + b"\n")

    request = serve(requests)

    for generator in generators:
        generator.seed()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv += request["args"]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as exiting:
        if not isinstance(exiting.code, int):
            raise
        code = exiting.code
    end(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
