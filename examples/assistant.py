"""A code interpreter. Where this has fixed cells, yours would run what a model writes."""

import asyncio
import base64
import io
from pathlib import Path

from holdpen import AsyncHoldpen


async def main() -> None:
    async with AsyncHoldpen() as client:
        # With a name it outlives this client. It is destroyed after an hour in any case.
        sandbox = await client.create("assistant", lifetime=3600)
        await sandbox.upload("sales.csv", io.BytesIO(b"month,sold\nJan,10\nFeb,20\nMar,30\n"))
        await sandbox.run("pip install --quiet pandas matplotlib", timeout=600)

        await sandbox.run_code("import pandas; sales = pandas.read_csv('sales.csv')")
        print((await sandbox.run_code("print('total:', sales.sold.sum())"))["stdout"], end="")
        cell = await sandbox.run_code("sales.plot.bar(x='month');")
        Path("chart.png").write_bytes(base64.b64decode(cell["results"][0]["image/png"]))

        try:
            await asyncio.wait_for(sandbox.run_code("while True: pass"), 1)
        except TimeoutError:
            print("a runaway cell was cancelled")

    async with AsyncHoldpen() as client:
        sandbox = await client.open("assistant")
        cell = await sandbox.run_code("len(sales)")
        print("after reconnecting:", cell["results"][0]["text/plain"], "rows")
        await sandbox.destroy()


asyncio.run(main())
