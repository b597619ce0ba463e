"""Sends 20 messages at once with Anthropic's SDK, and then overspends one run.

The gateway holds the keys, and has a `run_budget` of a few calls.

    python anthropic_messages.py http://127.0.0.1:8787
"""

import asyncio
import sys
import uuid

from anthropic import AsyncAnthropic, RateLimitError

MESSAGES = 20


def new_run(client: AsyncAnthropic) -> AsyncAnthropic:
    return client.with_options(default_headers={"x-run-id": uuid.uuid4().hex})


async def echo(client: AsyncAnthropic, text: str, *, streamed: bool) -> bool:
    request = {
        "model": "claude-haiku-4-5",
        "max_tokens": 50,
        "system": "Repeat the user's message exactly.",
        "messages": [{"role": "user", "content": text}],
    }
    if streamed:
        async with client.messages.stream(**request) as stream:
            return "".join([piece async for piece in stream.text_stream]) == text
    message = await client.messages.create(**request)
    return message.content[0].text == text


async def overspend(client: AsyncAnthropic, *, streamed: bool) -> str:
    """Calls on within one run until the gateway says to stop, and returns its advice."""
    run = new_run(client)
    try:
        for n in range(100):
            await echo(run, f"message {n}", streamed=streamed)
    except RateLimitError as error:
        if error.response.headers.get("x-leeway-reason") == "budget_spent":
            return error.body["error"]["message"]
        raise
    raise SystemExit("the gateway has no run budget")


async def main(base_url: str) -> None:
    async with AsyncAnthropic(base_url=base_url, api_key="unused") as client:
        for kind, streamed in [("plain", False), ("streamed", True)]:
            calls = (
                echo(new_run(client), f"message {n}", streamed=streamed)
                for n in range(MESSAGES)
            )
            done = sum(await asyncio.gather(*calls))
            print(f"{done} of {MESSAGES} {kind} messages completed")
            print(await overspend(client, streamed=streamed))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
