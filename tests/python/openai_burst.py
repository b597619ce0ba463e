"""Makes 300 calls at once with OpenAI's SDK, and leaves the pacing to the gateway.

leeway --profile llm --upstream https://api.openai.com
python openai_burst.py http://127.0.0.1:8787/v1
"""

import asyncio
import os
import sys

from openai import AsyncOpenAI

CALLS = 300


async def ask(client: AsyncOpenAI, text: str) -> bool:
    reply = await client.chat.completions.create(
        model="gpt-4o-mini",
        messages=[
            {"role": "system", "content": "Repeat the user's message exactly."},
            {"role": "user", "content": text},
        ],
    )
    return reply.choices[0].message.content == text


async def main(base_url: str) -> None:
    # This gateway has no key of its own, so it passes ours on. It also does the retrying.
    key = os.environ.get("OPENAI_API_KEY", "my-key")
    async with AsyncOpenAI(base_url=base_url, api_key=key, max_retries=0) as client:
        done = await asyncio.gather(*(ask(client, f"call {n}") for n in range(CALLS)))
    print(f"{sum(done)} of {CALLS} calls completed")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
