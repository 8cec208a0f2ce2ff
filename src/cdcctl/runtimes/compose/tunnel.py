"""The host's end of the way from the containers to a source on this machine's loopback, or with only IPv6.

On Linux no container can reach that loopback, but all can open a socket file in a mounted folder. A route is a file
there, named for its port and holding its host; a caller sends the port, and gets no further unless it has a route.
It starts in that folder, since a socket's path must be short. Containers in a virtual machine have it the other way
round, so for them it is given a port of the loopback to listen on.
"""

import asyncio
import sys
from contextlib import closing, suppress
from pathlib import Path

_SOCKET = "host.sock"


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()


async def _carry(from_caller: asyncio.StreamReader, to_caller: asyncio.StreamWriter) -> None:
    with closing(to_caller), suppress(OSError, EOFError):
        port = int.from_bytes(await from_caller.readexactly(2))
        from_source, to_source = await asyncio.open_connection(Path(str(port)).read_text(), port)
        await asyncio.gather(_copy(from_caller, to_source), _copy(from_source, to_caller))


async def _serve(port: str | None = None) -> None:
    server = asyncio.start_server(_carry, "127.0.0.1", port) if port else asyncio.start_unix_server(_carry, _SOCKET)
    await (await server).serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
