"""Promises about prompts, replies, sessions and usage."""

import contextlib
import itertools

import trio

import niceeval_core as ne
from niceeval_core.extend import AgentSession
from niceeval_testkit.adapter_checks.attempts import Attempt, TurnContext
from niceeval_testkit.adapter_checks.check import Bench, marker
from niceeval_testkit.conformance.check import NotApplicableError, expect, require
from niceeval_testkit.scripts import Conversation
from niceeval_testkit.steps import Reply

_AWKWARD = "'single' \"double\" $HOME `echo ticks` $(echo parens) \\n %s {x} <b> 北京 🙂\n\tnext "


async def check_the_reply_is_what_the_model_said(bench: Bench) -> None:
    reply = f"It is 21 °C in 北京.\n\n{marker('reply')}"
    async with bench.playing(Conversation(reply)) as attempt:
        ctx = await attempt.complete("Weather?")
    expect("the reply", ctx.reply, reply)
    require(ctx.said in ([], [reply]), f"one message was reported as {ctx.said!r}")
    expect("the tool calls", ctx.of(ne.ToolCall), [])


async def check_a_long_and_awkward_prompt_arrives_unchanged(bench: Bench) -> None:
    prompt = f"- --help {_AWKWARD * (300_000 // len(_AWKWARD))}end"
    async with bench.playing(Conversation("Read.")) as attempt:
        await attempt.complete(prompt)
    sent = [request.prompt for request in bench.model.requests]
    require(any(prompt in text for text in sent), "no request held the prompt as it was written")


async def check_a_huge_reply_with_line_separators_is_one_message(bench: Bench) -> None:
    reply = f"one\u2028two\u0085three\u2029{'0123456 北' * 460_000}end"
    async with bench.playing(Conversation(reply)) as attempt:
        ctx = await attempt.complete("Say a lot.")
    expect("the reply", ctx.reply.encode(), reply.encode())
    require(ctx.said in ([], [reply]), f"it was reported as {len(ctx.said)} other messages")


async def check_a_later_turn_continues_the_conversation(bench: Bench) -> None:
    prompts, replies = [marker("prompt") for _ in range(2)], [marker("reply") for _ in range(2)]
    async with bench.playing(Conversation(*replies)) as attempt:
        turns = [await attempt.complete(prompt) for prompt in prompts]
    require(bench.was_sent(*prompts, replies[0]), "the model was not shown the first turn again")
    expect("the replies", [ctx.reply for ctx in turns], replies)
    require(replies[0] not in turns[1].said, "the second turn reported the first one's message")


async def check_sessions_are_separate_and_may_overlap(bench: Bench) -> None:
    sessions = {marker("session"): AgentSession() for _ in range(2)}
    scripts = [Conversation(f"{name} 1", f"{name} 2", prompt=name) for name in sessions]
    replies: dict[str, list[str]] = {name: [] for name in sessions}

    async def say(prompt: str, name: str) -> None:
        replies[name].append((await attempt.complete(prompt, sessions[name])).reply)

    async with bench.playing(*scripts) as attempt:
        for name in sessions:
            await say(name, name)
        async with trio.open_nursery() as nursery:
            for name in sessions:
                nursery.start_soon(say, "Go on.", name)
    require(not bench.was_sent(*sessions), "one request held the prompts of two sessions")
    expect("the replies", replies, {name: [f"{name} 1", f"{name} 2"] for name in sessions})


async def check_concurrent_attempts_keep_their_own_events(bench: Bench) -> None:
    names = [marker("attempt") for _ in range(3)]
    turns: dict[str, TurnContext] = {}

    def script(name: str) -> Conversation:
        calls = [bench.shell(f"echo {name}")] if bench.shell_call else []
        return Conversation(*calls, name, prompt=name)

    async def play(name: str, attempt: Attempt) -> None:
        turns[name] = await attempt.complete(name)

    async with bench.serving(*map(script, names)), contextlib.AsyncExitStack() as stack:
        attempts = [await stack.enter_async_context(bench.attempt()) for _ in names]
        async with trio.open_nursery() as nursery:
            for name, attempt in zip(names, attempts, strict=True):
                nursery.start_soon(play, name, attempt)
    for name, other in itertools.permutations(names, 2):
        require(not bench.was_sent(name, other), "one request held the prompts of two attempts")
        require(other not in repr(turns[name].events), "an attempt was given another's events")
        expect("the reply", turns[name].reply, name)
        expect("the usage of equal attempts", turns[name].usage, turns[other].usage)


async def check_each_turn_reports_the_usage_that_the_server_did(bench: Bench) -> None:
    calls = [Reply("Let me look.", bench.shell("echo hello"))] if bench.shell_call else []
    turns = []
    async with bench.playing(Conversation(*calls, "One.", "Two.")) as attempt:
        for prompt in ("First.", "Second."):
            before = len(bench.model.requests)
            reported = (await attempt.complete(prompt)).usage
            served = [each.usage for each in bench.model.requests[before:] if each.usage]
            turns.append((reported, sum(served, ne.Usage())))
    if all(reported.total_tokens is None for reported, _ in turns):
        raise NotApplicableError
    for number, (reported, wanted) in enumerate(turns, 1):
        # What an agent cannot tell apart it leaves unknown, and then the total must still be right.
        parts = ("cache_read_tokens", "cache_write_tokens", "reasoning_tokens", "requests")
        known = [name for name in parts if getattr(reported, name) is not None]
        for name in ("total_tokens", "output_tokens", *known):
            if (amount := getattr(wanted, name)) is not None:
                expect(f"{name} of turn {number}", getattr(reported, name), amount)
