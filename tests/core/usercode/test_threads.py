from niceeval_core.usercode.threads import CallQueue


def test_a_burst_wakes_the_loop_once_and_a_later_call_waits_for_the_next_waking():
    wakings, made = [], []
    calls = CallQueue(wakings.append)
    calls.call_soon(made.append, 1)
    calls.call_soon(calls.call_soon, made.append, 3)
    calls.call_soon(made.append, 2)
    assert (len(wakings), made) == (1, [])

    wakings.pop()()
    assert (len(wakings), made) == (1, [1, 2])

    wakings.pop()()
    assert (wakings, made) == ([], [1, 2, 3])
