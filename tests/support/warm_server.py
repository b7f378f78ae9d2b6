"""A process that imports the core once, then forks a `niceeval` command for each request.

`support.warm` starts it, with the path of the `niceeval` script and a socket as its arguments.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import linecache
import os
import pkgutil
import random
import runpy
import select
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


def find_plugins():
    """Reading every installed package's entry points is a sixth of a short command's work."""
    from niceeval_core.registry import entry_points

    for kind, group in entry_points.GROUPS.items():
        entry_points.installed(kind)
        # The core imports stevedore in its own way, which overrides a variable that it reads.
        entry_points._stevedore().NamedExtensionManager(group, names=[])


def compile_converters():
    """cattrs writes the source of the same converters in every command, and compiles it."""
    import attrs
    import cattrs.gen

    from niceeval_core.record.codec import Decoder, Encoder
    from niceeval_core.text.redaction import Redactor

    cattrs.gen.compile = functools.cache(compile)
    modules = [it for name, it in sys.modules.items() if name.startswith("niceeval_core.model.")]
    values = (each for module in modules for each in vars(module).values())
    for kind in {each for each in values if isinstance(each, type) and attrs.has(each)}:
        with contextlib.suppress(Exception):  # Not all of them can be stored.
            Encoder(Redactor())._converter.get_unstructure_hook(kind)
            Decoder()._converter.get_structure_hook(kind)


def serve(requests):
    """Returns only in a forked process, with the request that it is to carry out."""
    clients = {}
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if woken in select.select([requests, woken], [], [])[0]:
            woken.recv(4096)
            report_endings(clients)
            continue
        if not (descriptors := socket.recv_fds(requests, 1, 3)[1]):
            os._exit(0)
        connection, *outputs = descriptors
        client = socket.socket(fileno=connection)
        if (pid := os.fork()) == 0:
            break
        for each in outputs:
            os.close(each)
        clients[pid] = client
        tell(client, pid)

    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for each in (requests, woken, waker, *clients.values()):
        each.close()
    for standard, descriptor in enumerate(outputs, 1):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    with client, client.makefile() as lines:
        return json.loads(lines.readline())


def report_endings(clients):
    for pid in list(clients):
        ended, status, usage = os.wait4(pid, os.WNOHANG)
        if ended:
            with clients.pop(pid) as client:
                tell(client, [os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime])


def tell(client, value):
    with contextlib.suppress(ConnectionError):  # its test may have been broken off
        client.sendall(json.dumps(value).encode() + b"\n")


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
    gc.disable()
    with variables_read() as variables:
        import_everything()
    # If the core is broken, each command does this work again, and fails as it would for a user.
    with contextlib.suppress(Exception):
        find_plugins()
        compile_converters()
    # Each command does this as it opens a project. In a fork, it copies every page that it touches.
    linecache.clearcache()
    generators = [each for each in gc.get_objects() if type(each) is random.Random]
    gc.freeze()
    gc.enable()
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
    sys.path[1:1] = request["path"]
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as exiting:
        if not isinstance(exiting.code, int):
            raise
        code = exiting.code
    end(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
