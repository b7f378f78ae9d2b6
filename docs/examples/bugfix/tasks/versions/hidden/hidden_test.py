from versions import latest, needs_update

assert latest(["1.9.0", "1.10.0"]) == "1.10.0", "1.10.0 comes after 1.9.0"
assert latest(["10.0.0", "9.9.9"]) == "10.0.0", "10.0.0 comes after 9.9.9"
assert needs_update("1.9.0", "1.10.0"), "1.9.0 needs the update to 1.10.0"
assert not needs_update("1.10.0", "1.9.0"), "a downgrade is not an update"
assert not needs_update("1.2.3", "1.2.3"), "the same version is not an update"
