import unittest

from versions import latest, needs_update


class AsBefore(unittest.TestCase):
    def test_the_same_version_is_no_update(self):
        assert not needs_update("1.2.3", "1.2.3"), "1.2.3 needs no update to itself"


class Fixed(unittest.TestCase):
    def test_latest(self):
        assert latest(["1.9.0", "1.10.0"]) == "1.10.0", "1.10.0 comes after 1.9.0"
        assert latest(["10.0.0", "9.9.9"]) == "10.0.0", "10.0.0 comes after 9.9.9"

    def test_needs_update(self):
        assert needs_update("1.9.0", "1.10.0"), "1.9.0 needs the update to 1.10.0"
        assert not needs_update("1.10.0", "1.9.0"), "a downgrade is not an update"
