"""What allowlists mean. These are pure functions: no socket is opened and no name looked up."""

from ipaddress import ip_address

import pytest

import niceeval_core as ne
from niceeval_gateway import Gateway
from niceeval_gateway.hosts import Entry, Target, is_public


@pytest.mark.parametrize(
    ("entry", "listed", "others"),
    [
        ("Docs.Example.com.", "docs.example.com:1 DOCS.example.com.:443", "a.docs.example.com:1"),
        ("example.com", "example.com:80", "badexample.com:80 example.com.test:80"),
        ("*.example.com", "a.example.com:1 a.b.example.com:1", "example.com:1 badexample.com:1"),
        ("example.com:443", "example.com:443", "example.com:80"),
        ("*", "a.test:1 192.0.2.1:1 [2001:db8::1]:1", ""),
        ("*:443", "a.test:443", "a.test:22"),
        ("192.0.2.1", "192.0.2.1:1 [::ffff:192.0.2.1]:1", "192.0.2.2:1 a.test:1"),
        ("192.0.2.0/24:80", "192.0.2.9:80", "192.0.2.9:81 192.0.3.1:80 [::1]:80"),
        ("2001:DB8::1", "[2001:db8:0::1]:1", "[2001:db8::2]:1"),
        ("[2001:db8::/32]:80", "[2001:db8::2]:80", "[2001:db8::2]:81"),
    ],
)
def test_an_entry_lists_its_hosts_and_no_others(entry, listed, others):
    parsed = Entry.parse(entry)
    targets = [*listed.split(), *others.split()]
    assert [it for it in targets if parsed.lists(Target.parse(it))] == listed.split()
    assert Entry.parse(str(parsed)) == parsed


def test_only_the_internets_addresses_are_public():
    public = "1.2.3.4 172.32.0.1 2a00::1 ::ffff:1.2.3.4 64:ff9b::1.2.3.4"
    others = """0.0.0.0 0.1.2.3 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1
        100.64.0.1 192.0.0.100 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1
        fec0::1 fd00::1 ff0e::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 ::ffff:0:a00:1
        64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1"""
    everything = [*public.split(), *others.split()]
    assert [it for it in everything if is_public(ip_address(it))] == public.split()


@pytest.mark.parametrize(
    "host", ["2130706433", "0x7f.1", "0x7f000001", "127.1", "0177.0.0.1", "[fe80::1%lo]", "a@b", ""]
)
def test_an_odd_spelling_is_no_host(host):
    with pytest.raises(ValueError, match="it is not"):
        Target.parse(f"{host}:80")


@pytest.mark.parametrize(
    ("entry", "address", "is_named"),
    [
        ("10.0.0.5", "10.0.0.5", True),
        ("10.0.0.0/8", "10.0.0.5", True),
        ("fc00::/7", "fd00::1", True),
        ("localhost", "::1", True),
        ("localhost:81", "127.0.0.1", False),
        ("localhost", "10.0.0.5", False),
        ("wiki.test", "10.0.0.5", False),
        ("*", "127.0.0.1", False),
        ("0.0.0.0/0", "127.0.0.1", False),
        ("::/0", "::1", False),
    ],
)
def test_a_private_address_is_named_only_by_itself_or_its_own_range(entry, address, is_named):
    assert Entry.parse(entry).names(ip_address(address), 80) is is_named


@pytest.mark.parametrize(
    ("allow", "said"),
    [
        ("example.com", "not one string"),
        (None, "not NoneType"),
        ([443], "not a string"),
        (["https://ada:hunter2@example.com"], "'https://example.com' .* is a URL"),
        (["example.com/docs"], "has a path"),
        (["10.0.0.1/8"], "from its first address"),
        (["example.com:0"], "from 1 to 65535"),
        (["example.com:https"], "from 1 to 65535"),
        (["a.test, b.test"], "not a host's name"),
        (["docs.*.com"], "not a host's name"),
        ([".example.com"], "not a host's name"),
        ([""], "not a host's name"),
        (["*.10.0.0.1"], "not an address"),
        (["bücher.test"], "xn--"),
        (["127.1"], "usual spelling"),
        (["127.0.0.1"], "give a port"),
    ],
)
def test_a_bad_allowlist_is_an_error_at_definition(allow, said):
    with pytest.raises(ne.ConfigError, match=said):
        Gateway(allow=allow)


def test_the_identity_ignores_how_the_list_is_written():
    one, other = Gateway(allow=["B.test", "a.test."]), Gateway(allow={"a.test", "b.test"})
    assert one.niceeval_identity() == other.niceeval_identity()
    assert one.niceeval_identity() != Gateway(allow=["a.test"]).niceeval_identity()
