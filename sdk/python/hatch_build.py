"""Puts the binary that HOLDPEN_BIN names into the wheel. Without one, the wheel has only the SDK."""

import os
import platform
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Binary(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if binary := os.environ.get("HOLDPEN_BIN"):
            machine = platform.machine()
            # It is static, so it runs under either C library.
            build_data["tag"] = f"py3-none-manylinux_2_17_{machine}.musllinux_1_1_{machine}"
            build_data["pure_python"] = False
            build_data["shared_scripts"] = {binary: "holdpen"}
