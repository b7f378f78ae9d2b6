def latest(releases):
    """The newest of some versions such as "1.4.2"."""
    return max(releases)


def needs_update(installed, available):
    """Whether the available version is newer than the installed one."""
    return available > installed
