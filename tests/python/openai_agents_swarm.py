"""Runs 20 agents at once with OpenAI's Agents SDK, and then one that overspends.

The gateway holds the keys, and has a `run_budget` of a few calls.

    python openai_agents_swarm.py http://127.0.0.1:8787/v1
"""

import asyncio
import sys
import uuid

from agents import (
    Agent,
    ModelSettings,
    RunConfig,
    Runner,
    ToolCallOutputItem,
    function_tool,
    set_default_openai_client,
    set_tracing_disabled,
)
from openai import AsyncOpenAI, RateLimitError

RUNS = 20


@function_tool
def look_up(topic: str) -> str:
    """Finds the notes on a topic."""
    return f"notes on {topic}"


AGENT = Agent(
    name="researcher",
    model="gpt-4o-mini",
    instructions="Look up the user's topic exactly as it is written, and then name it.",
    tools=[look_up],
)


def new_run() -> RunConfig:
    """Gives a run its own budget, and keeps its turns on one provider's prompt cache."""
    name = uuid.uuid4().hex
    headers = {"x-run-id": name, "x-leeway-affinity": name}
    return RunConfig(model_settings=ModelSettings(extra_headers=headers))


async def research(topic: str, run: RunConfig, *, streamed: bool) -> bool:
    if streamed:
        result = Runner.run_streamed(AGENT, topic, run_config=run)
        async for _event in result.stream_events():
            pass
    else:
        result = await Runner.run(AGENT, topic, run_config=run)
    found = [i.output for i in result.new_items if isinstance(i, ToolCallOutputItem)]
    return found == [f"notes on {topic}"] and topic in result.final_output


async def overspend(*, streamed: bool) -> str:
    """Works on within one run until the gateway says to stop, and returns its advice."""
    run = new_run()
    try:
        for n in range(100):
            await research(f"topic {n}", run, streamed=streamed)
    except RateLimitError as error:
        if error.code == "budget_spent":
            return error.body["message"]
        raise
    raise SystemExit("the gateway has no run budget")


async def main(base_url: str) -> None:
    set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=base_url, api_key="unused")
    set_default_openai_client(client, use_for_tracing=False)
    for kind, streamed in [("plain", False), ("streamed", True)]:
        runs = (
            research(f"topic {n}", new_run(), streamed=streamed) for n in range(RUNS)
        )
        print(f"{sum(await asyncio.gather(*runs))} of {RUNS} {kind} runs completed")
        print(await overspend(streamed=streamed))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
