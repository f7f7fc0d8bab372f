"""An MCP server on the official SDK. Given a port, it serves streamable HTTP instead of stdio."""

import os
import subprocess
import sys
from typing import Annotated

from mcp.server import MCPServer
from pydantic import Field

server = MCPServer("test")


@server.tool()
def add(numbers: list[Annotated[int, Field(le=100)]]) -> int:
    """Adds small numbers."""
    print("adding", numbers, file=sys.stderr)
    return sum(numbers)


@server.tool()
def about(note: str = "") -> dict[str, str]:
    """Tells this process's id and environment."""
    print(note, file=sys.stderr)
    return {**os.environ, "pid": str(os.getpid())}


@server.tool()
def start_helper() -> int:
    """Starts a process that does not end by itself."""
    return subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL).pid


@server.tool()
def private() -> str:
    """Is never shared."""
    return "private"


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
